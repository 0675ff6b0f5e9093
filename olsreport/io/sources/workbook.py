"""Reads Excel and OpenDocument workbooks."""

import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from olsreport.errors import InputError
from olsreport.formatting import join_list, normalize_name, quote_text, sanitize_text
from olsreport.io import arrays, limits
from olsreport.io.layout.header import check_width, find_layout
from olsreport.io.layout.rows import MIN_TABLE_ROWS
from olsreport.io.sources.part import Part, RawBlock, format_number_cell
from olsreport.io.sources.styles import Styles, parse_column_number, read_styles
from olsreport.options import Options

type SheetRows = list[list[Any]]


def open_workbook(open_file: Callable[[], IO[bytes]], name: str, options: Options) -> Part:
    try:
        with open_file() as file:
            _check_size(file, name)
            load_merged_cells = not _is_opendocument(file)  # calamine cannot list merged cells in OpenDocument
            file.seek(0)
            sheet, rows, other_sheets = _read_sheet(
                CalamineWorkbook.from_filelike(file), name, options.sheet, load_merged_cells
            )
            styles = read_styles(zipfile.ZipFile(file), sheet) if zipfile.is_zipfile(file) else Styles()
    except PasswordError as error:
        raise InputError(f"{name} is protected by a password. Save a copy without one, and use that.") from error
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, KeyError) as error:
        raise InputError(
            f"{name} is corrupt, protected by a password, or not a workbook ({sanitize_text(str(error))}). "
            "Open it in a spreadsheet and save it again, as .xlsx or CSV."
        ) from error
    head = [
        [_format_cell(cell) for cell in row] for row in rows[: limits.HEADER_SEARCH_ROWS + (options.header_row or 0)]
    ]
    layout = find_layout(head, options.header_row, f"Sheet {quote_text(sheet)} of {name}")
    rows_per_block = max(limits.BLOCK_BYTES // (8 * len(layout.names)), 1)
    note = f"Sheet {quote_text(sheet)} was read, not {join_list(map(quote_text, other_sheets), conjunction='or')}."
    return Part(
        name,
        layout,
        lambda: (rows[start : start + rows_per_block] for start in range(layout.start, len(rows), rows_per_block)),
        partial(_parse_rows, styles.percent),
        hidden_columns=styles.hidden,
        decimal_mark=options.decimal,
        description=f"sheet {quote_text(sheet)}",
        notes=[f"{note} --sheet picks another."] if other_sheets and not options.sheet else [],
    )


def _is_opendocument(file: IO[bytes]) -> bool:
    return zipfile.is_zipfile(file) and "content.xml" in zipfile.ZipFile(file).namelist()


def _check_size(file: IO[bytes], name: str) -> None:
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        uncompressed_bytes = sum(entry.file_size for entry in archive.infolist())
        if uncompressed_bytes > limits.MAX_UNCOMPRESSED_BYTES:
            raise InputError(
                f"{name} unpacks to {uncompressed_bytes >> 20:,} MB, "
                f"and the limit is {limits.MAX_UNCOMPRESSED_BYTES >> 20:,} MB. "
                "Save the sheet as CSV, which has no limit."
            )
        for entry in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", entry) and (corner := _find_oversized_corner(archive, entry)):
                raise InputError(
                    f"A sheet of {name} reaches to cell {corner}, past the limit of {limits.MAX_SHEET_CELLS:,} cells. "
                    "Delete any stray cell far from the table, or save the sheet as CSV."
                )


def _find_oversized_corner(archive: zipfile.ZipFile, entry: str) -> str | None:
    """Return the bottom-right cell reference if the sheet exceeds `limits.MAX_SHEET_CELLS`, else None.

    The declared dimension includes formatted empty cells, so an oversized one is verified by a scan.
    """
    letters, row = b"A", 1

    def is_too_large() -> bool:
        return parse_column_number(letters.decode()) * row > limits.MAX_SHEET_CELLS

    with archive.open(entry) as sheet:
        data = sheet.read(limits.BLOCK_BYTES)
        if declared := re.search(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"', data[:4096]):
            letters, row = declared[1], int(declared[2])
            if not is_too_large():
                return None
        letters, row = b"A", 1
        while data:
            if references := re.findall(rb'c r="([A-Z]+)([0-9]+)"[^>/]*>', data):
                letters = max({letters, *(cell[0] for cell in references)}, key=lambda text: (len(text), text))
                row = max(row, int(references[-1][1]))
            data = sheet.read(limits.BLOCK_BYTES)
    return f"{letters.decode()}{row}" if is_too_large() else None


def _read_sheet(
    workbook: CalamineWorkbook, name: str, requested: str | None, load_merged_cells: bool
) -> tuple[str, SheetRows, list[str]]:
    """Return the selected sheet's name, its rows starting at A1, and the names of the other visible sheets."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    candidates = visible
    if requested:
        candidates = [sheet.name for sheet in sheets if normalize_name(sheet.name) == normalize_name(requested)]
        candidates = candidates or [title for number, title in enumerate(visible, 1) if str(number) == requested]
    if not candidates:
        sheet_list = join_list((quote_text(sheet.name) for sheet in sheets), 20)
        raise InputError(f"{name} has no sheet {quote_text(requested or 'in view')}. Its sheets are {sheet_list}.")
    loaded = (workbook.get_sheet_by_name(title, load_merged_cells=load_merged_cells) for title in candidates)
    sheet = next(loaded)
    while _count_data_rows(sheet) < MIN_TABLE_ROWS and (other := next(loaded, None)):
        sheet = max(sheet, other, key=_count_data_rows)
    check_width(sheet.total_width + 1)
    rows: SheetRows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if load_merged_cells else []:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):  # a vertically merged cell applies to each of its rows
                row[left] = rows[top][left]
    return sheet.name, rows, [title for title in visible if title != sheet.name]


def _count_data_rows(sheet: CalamineSheet) -> int:
    rows = sheet.to_python(nrows=limits.HEADER_SEARCH_ROWS)
    return sum(any(isinstance(cell, float | int) for cell in row) and sum(c != "" for c in row) > 1 for row in rows)


def _format_cell(cell: Any) -> str:
    return format_number_cell(cell) if isinstance(cell, float) else str(cell)


def _format_percent(cell: Any) -> str:
    """Format a numeric `cell` as a percentage at full precision."""
    return f"{format_number_cell(float(f'{100 * cell:.15g}'))}%" if type(cell) in (float, int) else str(cell)


def _parse_rows(
    percent_columns: Collection[int], rows: Sequence[Sequence[Any]], text_columns: Collection[int]
) -> RawBlock:
    columns = []
    for j, cells in enumerate(zip(*rows, strict=True)):
        is_numeric = j not in text_columns and j not in percent_columns and set(map(type, cells)) <= {float, int}
        columns.append(
            np.array(cells, float)
            if is_numeric
            else arrays.from_strings([*map(_format_percent if j in percent_columns else _format_cell, cells)])
        )
    return RawBlock(len(rows), columns)
