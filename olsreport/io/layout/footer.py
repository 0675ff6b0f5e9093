"""Detects footnotes and labeled summary rows at the end of a table, before type inference."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from olsreport.io.blocks import Block, BlockSequence, get_column_order, load_last_blocks
from olsreport.io.values.cells import classify_cell
from olsreport.io.values.text import TextColumn

MAX_FOOTER_ROWS, COMPARED_ROWS = 50, 1000
MEAN_TOLERANCE = 0.15  # a mean or median is within this fraction of the column's range from its mean
TOTAL_PATTERN = (
    r"(?:grand |sub-? ?)?totals?|totale|totaal|totalt|sum|summe|gesamt|insgesamt|gesamtergebnis|zwischensumme|somme"
    r"|suma|итого|всего|合計|総計|小計|総数|合计|总计|小计"
)
_STATISTIC = (
    r"averages?|avg\.?|mean|median|min|max|minimum|maximum|count|std\.? ?dev|stdev|sd|standard deviation|variance"
    r"|mittelwert|durchschnitt|moyenne|promedio|平均|all|overall"
)
_SUMMARY_LABEL = re.compile(
    rf"\s*(?:(?:{TOTAL_PATTERN})(?: general| général| ?[:(].*)?|(?:{_STATISTIC}):?)\s*", re.IGNORECASE
)
_FOOTNOTE = re.compile(r"\s*(?:[0-9a-z]{1,2}[.)] |[(\[][0-9a-z]{1,2}[)\]]|[*†]+|[^:0-9]+: )\s*\S+ \S", re.IGNORECASE)
_ROW_COUNT = re.compile(r"(?:total |number of )?(?:record|row|line)s?(?: count)?", re.IGNORECASE)


def find_footer_rows(
    blocks: BlockSequence, ragged: Collection[int], keep_totals: bool, is_prediction: bool
) -> tuple[list[int], list[int]]:
    """Return the IDs of the note rows and of the summary rows. If `is_prediction`, a row named Average is data."""
    notes: list[int] = []
    totals: list[int] = []
    for part_index, part in enumerate(blocks.parts):
        order = get_column_order(part, blocks.parts[0])
        value_columns = {j for j, source_index in enumerate(order) if source_index in part.layout.value_columns}
        for row, cells, is_separated in _iterate_last_rows(blocks, part_index):
            label_index = next((j for j, cell in enumerate(cells) if _SUMMARY_LABEL.fullmatch(cell)), None)
            is_summary = (
                label_index is not None
                and not keep_totals
                and _is_summary_label(blocks, cells, label_index, is_prediction)
            )
            if is_summary and (is_separated or label_index in value_columns or not _has_data_values(blocks, row)):
                totals.append(row)
            elif part.layout.value_columns and _is_note(blocks, cells, value_columns, is_separated, row in ragged):
                notes.append(row)
            else:
                break
    return sorted(notes), sorted(totals)


def _iterate_last_rows(blocks: BlockSequence, part_index: int) -> Iterator[tuple[int, list[str], bool]]:
    """Yield, from the last row upward, the row ID, the cells, and whether a blank row separates it from the table."""
    tail_blocks = load_last_blocks(
        [stored for stored in blocks.stored_blocks if stored.part == part_index], MAX_FOOTER_ROWS
    )
    tail = list(
        islice(
            ((block, index) for block in tail_blocks[::-1] for index in reversed(range(len(block.row_ids)))),
            MAX_FOOTER_ROWS,
        )
    )
    rows = [int(block.row_ids[position]) for block, position in tail]
    breaks = [i for i in range(len(rows) - 1) if rows[i] - rows[i + 1] > 1]
    for i, (block, position) in enumerate(tail):
        yield (
            rows[i],
            [block.get_cell_text(j, position) for j in range(len(block.columns))],
            bool(breaks) and i <= breaks[-1],
        )


def _occurs_once(blocks: BlockSequence, index: int, cell: str) -> bool:
    def count_matches(block: Block) -> int:
        column = block.columns[index]
        return (
            int(column.match_pattern(rf"^\s*{re.escape(cell.strip())}\s*$").sum())
            if isinstance(column, TextColumn)
            else 0
        )

    return sum(blocks.map(count_matches)) <= 1


def _is_summary_label(blocks: BlockSequence, cells: Sequence[str], label_index: int, is_prediction: bool) -> bool:
    """Return whether `cells[label_index]` labels a summary, rather than being a level or one of several text cells."""
    is_only_text = sum(classify_cell(cell).kind in ("text", "date") for cell in cells) == 1
    statistic = re.fullmatch(_STATISTIC, cells[label_index].strip(" :"), re.IGNORECASE)
    return (not statistic or (is_only_text and not is_prediction)) and _occurs_once(
        blocks, label_index, cells[label_index]
    )


def _has_data_values(blocks: BlockSequence, row: int) -> bool:
    """Return whether `row` has the values of an observation, such as the company Total or the state SD."""
    preceding_blocks = load_last_blocks(
        [stored for stored in blocks.stored_blocks if stored.span.start <= row], COMPARED_ROWS
    )
    is_included = np.concatenate([block.row_ids for block in preceding_blocks]) <= row
    parsed = [
        j
        for j in range(len(preceding_blocks[0].columns))
        if not any(isinstance(block.columns[j], TextColumn) for block in preceding_blocks)
    ]
    if len(parsed) < 2 or is_included.sum() < 3:
        return False
    values = np.array(
        [np.concatenate([block.get_numbers(j) for block in preceding_blocks])[is_included] for j in parsed]
    )
    row_values, others = values[:, -1], values[:, :-1]
    low, high = np.fmin.reduce(others, axis=1), np.fmax.reduce(others, axis=1)
    mean = np.nansum(others, axis=1) / np.isfinite(others).sum(axis=1).clip(min=1)
    relative_position, relative_deviation = ((row_values - origin) / (high - low) for origin in (low, mean))
    is_in_range = bool(((row_values >= low) & (relative_position <= 1 + MEAN_TOLERANCE)).all())
    return is_in_range and not (
        (row_values == low).all() or (row_values == high).all() or (np.abs(relative_deviation) < MEAN_TOLERANCE).all()
    )


def _is_note(
    blocks: BlockSequence, cells: Sequence[str], value_columns: Collection[int], is_separated: bool, is_ragged: bool
) -> bool:
    kinds = {j: classify_cell(cell).kind for j, cell in enumerate(cells) if cell.strip()}
    if not kinds:
        return False
    first = min(kinds)
    value_count = sum(kind in ("number", "date") for j, kind in kinds.items() if j in value_columns)
    # the footer of a database shell's output
    if len(kinds) == 1 and re.fullmatch(r"\([0-9]+ rows?\)", cells[first].strip()):
        return True
    if (is_separated or is_ragged) and _FOOTNOTE.match(cells[first]) and (is_ragged or first in value_columns):
        return True
    if kinds[first] not in ("text", "missing") or (kinds[first] == "missing" and not is_ragged):
        return False
    if value_count:
        has_caption = cells[first].strip().endswith(":") or bool(_ROW_COUNT.fullmatch(cells[first].strip()))
        is_detached = (is_separated or is_ragged) and first in value_columns
        # "Rows: 36", or a sentence whose commas split off a year as a cell.
        return (len(kinds) == 2 and (has_caption or (is_detached and len(cells) > 2))) or (
            is_detached and 2 * value_count < len(kinds)
        )
    return first in value_columns or (len(kinds) <= 2 and _occurs_once(blocks, first, cells[first]))
