"""Detects rows outside the table: a second table, trailing notes, or a repeated header."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from olsreport.formatting import normalize_name
from olsreport.io.blocks import Block, BlockSequence, StoredBlock, get_column_order
from olsreport.io.layout.rows import Row, get_nonblank_cells, has_values, may_be_header
from olsreport.io.values.cells import TEXT, classify_cell
from olsreport.io.values.text import TextColumn

MAX_TITLE_ROWS = 3
MAX_NOTE_ROWS = 50
MAX_CANDIDATES = 500
MIN_TEXT_CELLS = 3  # without a blank row above, fewer text cells in value columns may be placeholders
_CAPTION = re.compile(
    r"(?:foot)?notes?\b.*|(?:data )?sources?\b.*|key:?|legend:?|definitions:?|(?:anmerkungen|quelle|fuente|nota)\b.*",
    re.IGNORECASE,
)
_SUMMARY = re.compile(
    r"(?:\w+ )?(?:summary|statistics|averages|totals|targets|budget|forecasts?)(?: .*|:)?", re.IGNORECASE
)


def find_non_table_rows(blocks: BlockSequence, ragged: Collection[int]) -> dict[str, list[int]]:
    rows_by_reason: dict[str, list[int]] = {"footnote": [], "second table": [], "repeated header": []}
    for part_index, part in enumerate(blocks.parts):
        part_blocks = [stored for stored in blocks.stored_blocks if stored.part == part_index]
        value_columns = [
            j
            for j, position in enumerate(get_column_order(part, blocks.parts[0]))
            if position in part.layout.value_columns
        ]
        if not value_columns or not part_blocks:
            continue
        names = blocks.parts[0].layout.names
        reason, end = _find_table_end(part_blocks, value_columns, names, ragged) or (
            "footnote",
            part_blocks[-1].span.stop,
        )
        for stored in part_blocks:
            if stored.span.stop > end:
                rows = stored.load().row_ids
                rows_by_reason[reason] += rows[rows >= end].tolist()
            if stored.has_text:
                rows_by_reason["repeated header"] += [
                    row for row in _find_repeated_headers(stored.load(), value_columns, names) if row < end
                ]
    return rows_by_reason


def _get_row_cells(block: Block, position: int) -> list[str]:
    return [block.get_cell_text(j, position) for j in range(len(block.columns))]


def _iterate_rows_from(part_blocks: Sequence[StoredBlock], row: int) -> Iterator[tuple[int, list[str]]]:
    for block in (stored.load() for stored in part_blocks if stored.span.stop > row):
        for position in range(int(np.searchsorted(block.row_ids, row)), len(block.row_ids)):
            yield int(block.row_ids[position]), _get_row_cells(block, position)


def _is_title(cells: Row) -> bool:
    return len(get_nonblank_cells(cells)) == 1 and classify_cell(get_nonblank_cells(cells)[0]).kind == "text"


def _find_boundary_candidates(
    part_blocks: Sequence[StoredBlock], value_columns: Sequence[int]
) -> Iterator[tuple[int, bool]]:
    """Yield each row that may start another section, and whether it follows a blank row."""
    last_row = None
    for stored in part_blocks:
        block = stored.load()
        follows_blank = np.diff(block.row_ids, prepend=last_row or block.row_ids[0]) > 1
        last_row = block.row_ids[-1]
        texts = [column for j in value_columns if isinstance(column := block.columns[j], TextColumn)]
        text_counts = sum((text.match_formats([TEXT]) for text in texts), np.zeros(len(follows_blank), int))
        starts_with_text = block.columns[0].match_formats([TEXT]) if isinstance(block.columns[0], TextColumn) else False
        is_candidate = (follows_blank & (starts_with_text | (text_counts > 0))) | (text_counts >= MIN_TEXT_CELLS)
        yield from zip(block.row_ids[is_candidate].tolist(), follows_blank[is_candidate].tolist(), strict=True)


def _find_table_end(
    part_blocks: Sequence[StoredBlock], value_columns: Sequence[int], names: Row, ragged: Collection[int]
) -> tuple[str, int] | None:
    for row, follows_blank in islice(_find_boundary_candidates(part_blocks, value_columns), MAX_CANDIDATES):
        rows = _iterate_rows_from(part_blocks, row)
        row_id, cells = next(rows)
        is_caption = _is_title(cells) or row_id in ragged
        if (
            follows_blank
            and is_caption
            and part_blocks[-1].span.stop - row < MAX_NOTE_ROWS
            and _CAPTION.fullmatch("".join(get_nonblank_cells(cells)))
        ):
            return "footnote", row
        is_in_second_half = part_blocks[-1].span.stop - row < row - part_blocks[0].span.start
        if (
            follows_blank
            and is_in_second_half
            and _is_title(cells)
            and _SUMMARY.fullmatch(get_nonblank_cells(cells)[0])
        ):
            return "second table", row
        for _ in range(MAX_TITLE_ROWS):
            if _is_title(cells):
                row_id, cells = next(rows, (row_id, cells))
        next_cells = next(rows, (row_id, []))[1] if may_be_header(cells) else []
        if row > part_blocks[0].span.start + 1 and _starts_new_table(cells, next_cells, value_columns, names):
            return "second table", row
    return None


def _starts_new_table(cells: Row, next_cells: Row, value_columns: Sequence[int], names: Row) -> bool:
    if not has_values(next_cells) or _is_header(cells, value_columns, names):
        return False
    if any(cells[j].strip() for j in value_columns):
        return True
    return not any(next_cells[j].strip() for j in value_columns)  # a narrower table, below the text columns


def _is_header(cells: Row, value_columns: Sequence[int], names: Row) -> bool:
    """Return whether `cells` repeats the header. Substrings match, because `names` may join several header rows."""
    return all(cells[j].strip() and normalize_name(cells[j]) in normalize_name(names[j]) for j in value_columns)


def _find_repeated_headers(block: Block, value_columns: Sequence[int], names: Row) -> list[int]:
    """Return the rows that repeat the header, as in concatenated or paginated files, with any titles above them."""
    column = block.columns[value_columns[0]]
    if not isinstance(column, TextColumn) or TEXT not in column.count_formats():
        return []
    header_rows = []
    for position in np.flatnonzero(column.match_pattern(rf"^\W*{re.escape(names[value_columns[0]])}\s*$")).tolist():
        if _is_header(_get_row_cells(block, position), value_columns, names):
            top = position
            while top > max(position - MAX_TITLE_ROWS, 0) and _is_title(_get_row_cells(block, top - 1)):
                top -= 1
            header_rows += block.row_ids[top : position + 1].tolist()
    return header_rows
