"""Renders the brief report as plain text, for the terminal and for an email's text/plain part."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.style import Style
lazy from rich.table import Table
lazy from rich.text import Text

from olsreport.export.layout import get_first_screen_blocks, select_brief_sections
from olsreport.formatting import sanitize_text, truncate_distinctly, truncate_text
from olsreport.markup import strip_markup
from olsreport.report.document import Block, Bullets, Document, Grid, Heading, Notice, Paragraph

MAX_CELL_LENGTH = 40
MIN_WRAPPED_WIDTH = 12  # a narrower column would break most names mid-word
COLUMN_GAP = 2
_ROW_DETAIL_INDENT = " " * 6
_LEVEL_LABELS = {"error": "ERROR: ", "warning": "Warning: ", "note": "Note: "}
_SENTENCE_BOUNDARY = re.compile(r"(?<=\.) (?=[A-Z])")


def render_brief_text(document: Document, width: int, include_reasons: bool) -> str:
    """Return lines of at most `width` terminal cells, except shell commands, which must remain on one line.

    Without `reasons`, the verdicts omit their explanations, and the commands that address the warnings follow.
    """
    blocks = get_first_screen_blocks(document)
    for section in select_brief_sections(document).sections:
        section_blocks = (
            _omit_reasons(section.blocks) if section.key == "verdicts" and not include_reasons else section.blocks
        )
        blocks += [Heading(section.title), *section_blocks] if section_blocks else []
    if warnings := [notice for notice in document.advice if notice.level == "warning" and not include_reasons]:
        blocks += [Heading("What to try"), *(replace(notice, level="") for notice in warnings)]
    # The console only lays out text. Every string reaches it as `Text`, which is not parsed for markup or emoji codes.
    console = Console(file=io.StringIO(), width=width, force_terminal=False, force_jupyter=False, legacy_windows=False)
    lines = [
        *_wrap_text(console, sanitize_text(document.title)),
        *_wrap_text(console, sanitize_text(document.subtitle)),
    ]
    for previous, block in pairwise([None, *blocks]):
        if block and (block_lines := list(_render_block(console, block))):
            lines += block_lines if isinstance(previous, Heading) else ["", *block_lines]
    return "\n".join(lines) + "\n"


def _omit_reasons(blocks: Sequence[Block]) -> list[Block]:
    """Return the verdict section's `blocks` without the table's last column and without its legend."""
    grids = [Grid(block.columns[:-1], [row[:-1] for row in block.rows]) for block in blocks if isinstance(block, Grid)]
    return [*grids, *(block for block in blocks if isinstance(block, Paragraph) and not block.quiet)] if grids else []


def _wrap_text(console: Console, text: str, prefix: str = "") -> list[str]:
    """Wrap `text` to the console's width, after `prefix` and with a hanging indent of its length."""
    if not text:
        return []
    lines = Text(text).wrap(console, console.width - len(prefix), overflow="fold")
    return [f"{' ' * len(prefix) if index else prefix}{line.plain.rstrip()}" for index, line in enumerate(lines)]


def _render_block(console: Console, block: Block) -> Iterable[str]:
    match block:
        case Paragraph(quiet=True):  # one sentence per line, because scripts grep for them
            sentences = _SENTENCE_BOUNDARY.split(sanitize_text(block.text))
            return [line for sentence in sentences for line in _wrap_text(console, sentence)]
        case Paragraph():
            return _wrap_text(console, sanitize_text(block.text))
        case Heading():
            lines = _wrap_text(console, sanitize_text(block.text))
            return [*lines, "-" * max(map(cell_len, lines))]
        case Bullets():
            return [line for item in block.items for line in _wrap_text(console, sanitize_text(item), "  - ")]
        case Notice():
            headline, command = sanitize_text(block.headline), strip_markup(block.command)
            label = _LEVEL_LABELS.get(block.level, "") if headline else ""
            lines = _wrap_text(console, f"{label}{headline} {sanitize_text(block.detail)}".strip())
            return [*lines, f"  {command}"] if command else lines
        case Grid():
            return _render_grid(console, block)
    return []


def _render_grid(console: Console, grid: Grid) -> Iterator[str]:
    """Yield the table's lines. Sentence columns, and the columns that exceed the width, go below their row."""
    headers, styles = [sanitize_text(header) for header, _ in grid.columns], [style for _, style in grid.columns]
    rows = [headers, *([*map(sanitize_text, row)] for row in grid.rows)]
    columns = {
        index: truncate_distinctly([row[index] for row in rows], partial(truncate_text, limit=MAX_CELL_LENGTH))
        for index, style in enumerate(styles)
        if style != "text"
    }
    min_widths = (_measure_min_width(cells, styles[index]) for index, cells in columns.items())
    inline_count = sum(total <= console.width for total in accumulate(min_widths))
    inline_indices, overflow_indices = list(columns)[:inline_count], list(columns)[inline_count:]
    row_lines = _render_table(console, [(columns[index], styles[index]) for index in inline_indices], len(rows))
    yield from row_lines[0]
    for row, lines in zip(rows[1:], row_lines[1:], strict=True):
        yield from lines
        overflow = "; ".join(f"{headers[index]}: {row[index]}" for index in overflow_indices if row[index])
        for detail in [overflow, *(cell for index, cell in enumerate(row) if index not in columns)]:
            yield from _wrap_text(console, detail, _ROW_DETAIL_INDENT)


def _measure_min_width(cells: Sequence[str], style: str) -> int:
    """Return the least width of a column, including its gap. Numbers do not wrap."""
    width = max(1, *map(cell_len, cells))
    return COLUMN_GAP + (width if style == "number" else min(width, MIN_WRAPPED_WIDTH))


def _render_table(console: Console, columns: Sequence[tuple[Sequence[str], str]], row_count: int) -> list[list[str]]:
    """Return the lines of each row, given the cells and the style of each of `columns`."""
    table = Table(box=None, show_header=False, padding=(0, 0, 0, COLUMN_GAP))
    for _, style in columns:
        table.add_column(justify="right" if style == "number" else "left", no_wrap=style == "number", overflow="fold")
    # A rich cell cannot span columns, so the caller inserts lines between rows. The style tags each line's row.
    for index in range(row_count):
        table.add_row(*(Text(cells[index]) for cells, _ in columns), style=Style(meta={"row": index}))
    row_lines: list[list[str]] = [[] for _ in range(row_count)]
    for segments in console.render_lines(table, pad=False):
        if line := "".join(segment.text for segment in segments).rstrip():
            row_lines[next(segment.style for segment in segments if segment.style).meta["row"]].append(line)
    return row_lines
