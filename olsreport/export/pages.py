"""Render HTML and Markdown from the Jinja templates."""

import base64
import re
from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape
lazy import css_inline

from olsreport.export.layout import count_inline_columns, select_brief_sections
from olsreport.markup import RichText, split_markup, strip_markup
from olsreport.report.document import Document
from olsreport.report.report import Report

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The templates are inside the installed package, and beside it in a source checkout.
_LOADER = jinja2.FileSystemLoader([_PACKAGE_DIRECTORY / "templates", _PACKAGE_DIRECTORY.parent / "templates"])
_MARKDOWN_INLINE_PATTERN = re.compile(r"[\\`*_\[\]<>|~&$#@]|:(?=//)|(?<=www)\.")
_MARKDOWN_BLOCK_PATTERN = re.compile(r"^([-+=])(?![\d.])|^(\d+)([.)] )")


def _finalize_html(value: object) -> object:
    """Render `RichText` with its column names in `<var>`. Jinja's autoescaping handles every other `value`."""
    if not isinstance(value, RichText):
        return value
    return Markup().join(
        Markup("<var>%s</var>") % fragment if is_name else escape(fragment) for fragment, is_name in split_markup(value)
    )


def _finalize_markdown(value: object) -> object:
    """Escape text that is not marked safe, join its lines, and emphasize its column names."""
    if not isinstance(value, str | RichText) or hasattr(value, "__html__"):
        return value
    fragments = (
        (_MARKDOWN_INLINE_PATTERN.sub(r"\\\g<0>", fragment), is_name) for fragment, is_name in split_markup(value)
    )
    line = " ".join("".join(f"*{fragment}*" if is_name else fragment for fragment, is_name in fragments).split())
    return _MARKDOWN_BLOCK_PATTERN.sub(lambda match: f"\\{match[1]}" if match[1] else f"{match[2]}\\{match[3]}", line)


def _fence_code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


@cache
def _load_template(name: str) -> jinja2.Template:
    is_markdown = name.endswith(".md.j2")
    environment = jinja2.Environment(
        loader=_LOADER,
        autoescape=not is_markdown,
        finalize=_finalize_markdown if is_markdown else _finalize_html,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "fence_code": _fence_code}
    environment.filters |= {"count_inline_columns": count_inline_columns, "strip_markup": strip_markup}
    return environment.get_template(name)


def read_template_source(name: str) -> str:
    return _LOADER.get_source(jinja2.Environment(), name)[0]


def render_html(report: Report) -> str:
    # The plots are rendered first, because `report.document` blocks until the cross-check finishes.
    images = {name: plot.svg for name, plot in report.plots.items()}
    return _load_template("report.html.j2").render(document=report.document, plots=report.plots, images=images)


def render_email(report: Report, document: Document, image_url: str) -> str:
    """Render an email body with the chart at `image_url`. CSS is inlined, since mail clients drop style sheets."""
    page = _load_template("email.html.j2").render(document=document, plots=report.plots, image_url=image_url)
    return css_inline.inline(page, extra_css=read_template_source("brief.css"))


def render_notebook(report: Report) -> str:
    """Render an HTML fragment without iframes, style sheets, SVG or anchors, which notebooks strip or break."""
    page = _load_template("notebook.html.j2").render(
        document=select_brief_sections(report.document), plots=report.plots
    )
    return css_inline.inline_fragment(page.strip(), read_template_source("brief.css"))


def render_markdown(report: Report, path: Path) -> dict[Path, bytes]:
    """Return the contents of `path` and of a PNG file beside it for each plot, since GitHub strips data URIs."""
    image_paths = {name: path.with_name(f"{path.stem}-{name}.png") for name in report.plots}
    images = {image_paths[name]: plot.png[0] for name, plot in report.plots.items()}
    links = {name: quote(image_path.name) for name, image_path in image_paths.items()}
    text = _load_template("report.md.j2").render(document=report.document, plots=report.plots, links=links)
    return {**images, path: text.encode()}
