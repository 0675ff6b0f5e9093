"""Renders the report as a Word file with named styles, so that it can be edited and restyled."""

import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.shared import Mm

from olsreport.export.layout import count_inline_columns, is_kept_with_next
from olsreport.export.word_styles import TEXT_WIDTH, create_document, make_element
from olsreport.formatting import sanitize_text, truncate_text
from olsreport.markup import split_markup, strip_markup
from olsreport.report.document import Block, Bullets, Code, Gallery, Grid, Heading, Notice, Paragraph
from olsreport.report.report import Report

CHART_WIDTH = Mm(115)
MIN_SMALL_FONT_COLUMNS = 8
MAX_UNBROKEN_TABLE_ROWS = 8  # a table of up to this many rows stays on one page
_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

type Pieces = Sequence[tuple[str, bool]]
"""A text as `split_markup` returns it."""


def render_docx(report: Report) -> bytes:
    document, writer = report.document, _Writer(create_document(), report)
    writer.add_paragraph(split_markup(document.title), "Title")
    writer.add_paragraph(split_markup(document.subtitle), "Quiet")
    writer.add_blocks(document.alerts)
    writer.add_paragraph(split_markup(document.headline), "Headline")
    if document.chart:
        writer.add_figure(writer.file, document.chart, CHART_WIDTH)
    writer.add_blocks([Bullets(document.points), *document.summary])
    for section in document.sections:
        writer.add_paragraph(split_markup(section.title), "Heading 1")
        writer.add_blocks(section.blocks)
    footer_run = writer.file.sections[0].footer.paragraphs[0].add_run(f"{strip_markup(document.footer)} Page ")
    footer_run.element.addnext(make_element("fldSimple", instr="PAGE"))
    properties = writer.file.core_properties
    properties.title, properties.author, properties.comments = truncate_text(sanitize_text(document.title)), "", ""
    properties.created = properties.modified = datetime.combine(date.today(), time())
    return _serialize_file(writer.file)


def _serialize_file(file: Any) -> bytes:
    """Return the archive without its entries' timestamps, so that the output is reproducible."""
    saved, output = io.BytesIO(), io.BytesIO()
    file.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(output, "w") as archive:
        for name in source.namelist():
            archive.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return output.getvalue()


def _add_runs(paragraph: Any, pieces: Pieces) -> None:
    for text, is_name in pieces:
        paragraph.add_run(_INVALID_XML_CHARACTERS.sub(" ", text), "Column Name" if is_name else None)


def _compute_column_widths(grid: Grid, column_count: int) -> list[int]:
    """Divide the text width in proportion to the columns' content. Sentences and headers can wrap."""

    def measure_column(index: int) -> int:
        header, style = grid.columns[index]
        max_length = max((len(strip_markup(row[index])) for row in grid.rows), default=0)
        return 3 + max([min(max_length, 45 if style == "text" else 26), *map(len, strip_markup(header).split())])

    lengths = [measure_column(index) for index in range(column_count)]
    return [TEXT_WIDTH * length // sum(lengths) for length in lengths]


@dataclass(frozen=True)
class _Writer:
    file: Any
    report: Report

    def add_paragraph(self, pieces: Pieces, style: str | None = None, keep_with_next: bool = False) -> None:
        if pieces:
            paragraph = self.file.add_paragraph(style=style)
            paragraph.paragraph_format.keep_with_next = keep_with_next or None
            _add_runs(paragraph, pieces)

    def add_blocks(self, blocks: Sequence[Block]) -> None:
        for index, block in enumerate(blocks):
            match block:
                case Paragraph():
                    style = "Quiet" if block.quiet else None
                    self.add_paragraph(split_markup(block.text), style, is_kept_with_next(blocks, index))
                case Heading():
                    self.add_paragraph(split_markup(block.text), "Heading 2")
                case Bullets():
                    for item in block.items:
                        self.add_paragraph(split_markup(item), "List Bullet")
                case Code():
                    self.add_paragraph(split_markup(block.text), "Command", is_kept_with_next(blocks, index))
                case Notice():
                    self.add_notice(block)
                case Grid():
                    self.add_grid(block)
                case Gallery():
                    self.add_gallery(block.plots)

    def add_notice(self, notice: Notice) -> None:
        paragraph = self.file.add_paragraph(style=notice.level.capitalize())
        headline, detail = split_markup(notice.headline), split_markup(notice.detail)
        if headline:
            paragraph.add_run(f"{notice.level.capitalize()}: ", "Strong")
        _add_runs(paragraph, [*headline, (" ", False), *detail] if headline and detail else headline or detail)
        self.add_paragraph(split_markup(notice.command), "Command")

    def add_figure(self, container: Any, plot_name: str, width: int, existing_paragraph: Any = None) -> None:
        plot = self.report.plots[plot_name]
        image, caption = plot.png
        caption_pieces = split_markup(caption)
        paragraph = existing_paragraph or container.add_paragraph()
        paragraph.paragraph_format.keep_with_next = bool(caption_pieces) and not existing_paragraph
        run = paragraph.add_run()
        run.add_picture(io.BytesIO(image), width)
        run.element.xpath(".//wp:docPr")[0].set("descr", sanitize_text(plot.alt))
        if caption_pieces:
            _add_runs(container.add_paragraph(style="Caption"), caption_pieces)

    def add_gallery(self, plot_names: Sequence[str]) -> None:
        table = self.file.add_table(0, 2)
        for start in range(0, len(plot_names), 2):
            for cell, name in zip(table.add_row().cells, plot_names[start : start + 2], strict=False):
                self.add_figure(cell, name, TEXT_WIDTH // 2 - Mm(5), cell.paragraphs[0])
        _prevent_row_splits(self.file.element.body.tbl_lst[-1])

    def add_grid(self, grid: Grid) -> None:
        column_count = count_inline_columns(grid)
        table = self.file.add_table(0, column_count, "Figures")
        table_element = self.file.element.body.tbl_lst[-1]
        table.autofit = False
        for column, width in zip(table.columns, _compute_column_widths(grid, column_count), strict=True):
            column.width = width
        for index, texts in enumerate([[header for header, _ in grid.columns], *grid.rows]):
            note = [piece for text in texts[column_count:] for piece in split_markup(text)] if index else []
            keep_with_next = not index or index < len(grid.rows) <= MAX_UNBROKEN_TABLE_ROWS
            for cell, text, (_, style) in zip(table.add_row().cells, texts, grid.columns, strict=False):
                _fill_cell(cell, split_markup(text), style, keep_with_next or bool(note))
            if note:
                cells = table.add_row().cells
                _fill_cell(cells[0].merge(cells[-1]), note, "text", keep_with_next)
                _remove_border(table_element[-2], "bottom")
                _remove_border(table_element[-1], "top")
        _prevent_row_splits(table_element)
        table_element.tr_lst[0].get_or_add_trPr().append(make_element("tblHeader"))
        # Assigning `Paragraph.style` would search all the styles for every cell.
        style_id = self.file.styles["Small Cell" if column_count >= MIN_SMALL_FONT_COLUMNS else "Cell"].style_id
        for paragraph_element in table_element.xpath(".//w:p"):
            paragraph_element.style = style_id
        _add_runs(self.file.add_paragraph(style="Caption"), split_markup(grid.caption))


def _prevent_row_splits(table_element: Any) -> None:
    for row_element in table_element.tr_lst:
        row_element.get_or_add_trPr().append(make_element("cantSplit"))


def _remove_border(row_element: Any, side: str) -> None:
    for cell_element in row_element.tc_lst:
        cell_element.get_or_add_tcPr().append(make_element("tcBorders", make_element(side, val="nil")))


def _fill_cell(cell: Any, pieces: Pieces, column_style: str, keep_with_next: bool) -> None:
    paragraph = cell.paragraphs[0]
    paragraph.paragraph_format.keep_with_next = keep_with_next or None
    paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT if column_style == "number" else None
    _add_runs(paragraph, pieces)
    for run in paragraph.runs if column_style == "name" else ():
        run.bold = True
