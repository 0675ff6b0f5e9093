"""Render a PDF with typst. The document is passed as JSON, so its text is never parsed as markup."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date, datetime, time
from importlib.util import find_spec
from pathlib import Path

lazy import matplotlib
lazy import typst

from olsreport.errors import InputError
from olsreport.export import pages
from olsreport.export.layout import count_inline_columns, is_kept_with_next
from olsreport.markup import strip_markup
from olsreport.report.document import Block, Grid
from olsreport.report.report import Report


def require_typst() -> None:
    if not find_spec("typst"):
        instructions = 'In the olsreport folder run: pip install ".[pdf]" (or anywhere: pip install typst)'
        raise InputError(f"A PDF needs the pdf extra. {instructions}")


def _serialize_blocks(blocks: Sequence[Block]) -> list[dict]:
    return [
        {"kind": block.kind, "sticky": is_kept_with_next(blocks, index), **asdict(block)}
        | ({"inline": count_inline_columns(block)} if isinstance(block, Grid) else {})
        for index, block in enumerate(blocks)
    ]


def render_pdf(report: Report) -> bytes:
    plots = {
        name: {"svg": plot.svg.decode(), "alt": strip_markup(plot.alt), "caption": plot.caption}
        for name, plot in report.plots.items()
    }
    document = report.document
    data = asdict(document) | {
        "alerts": _serialize_blocks(document.alerts),
        "summary": _serialize_blocks(document.summary),
        "sections": [
            {"title": section.title, "blocks": _serialize_blocks(section.blocks)} for section in document.sections
        ],
        "plots": plots,
    }
    return typst.compile(  # type: ignore[misc]  # the stub rejects a mix of bytes and paths
        pages.read_template_source("report.typ").encode(),
        font_paths=[Path(matplotlib.get_data_path(), "fonts", "ttf")],
        sys_inputs={"report": json.dumps(data)},
        timestamp=int(datetime.combine(date.today(), time(12)).timestamp()),
    )
