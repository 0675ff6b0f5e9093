"""Detects derived rows: totals, subtotals, averages, and formulas filled down past the data."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from olsreport.io.blocks import Block, BlockSequence, StoredBlock, get_blank_mask, load_last_blocks
from olsreport.io.layout.footer import MAX_FOOTER_ROWS, TOTAL_PATTERN
from olsreport.io.values.profile import Profile
from olsreport.io.values.text import TextColumn

MAX_SUMMARY_ROWS, MAX_RUN_LENGTH = 6, 400
MAX_SEARCH_ROWS, MAX_SEARCH_COLUMNS = 100_000, 12  # limits of the search for unlabeled subtotals
ROUNDING_TOLERANCE = 1e-3  # relative difference between a total of rounded values and their sum
EXACT_TOLERANCE = 1e-9
MIN_ROWS, MIN_ROWS_SINGLE_COLUMN = 5, 9  # below these, a row can equal the sum of the others by chance
MIN_SIGNIFICANT_SUM = 100  # in units of the last significant digit
MAX_CHANCE_PROBABILITY = 1e-6  # the probability that a data row equals the mean of the others
_TOTAL_LABEL = rf"^\s*(?:(?:{TOTAL_PATTERN})(?:[ :(].*)?|.* (?:sub)?total:?|all|all \w+|world|全国)\s*$"
_UNAMBIGUOUS_LABEL = re.compile(r"\s*(?:grand |sub-? ?)(?:totals?|average)\b.*", re.IGNORECASE)


def find_summary_rows(blocks: BlockSequence, profiles: Sequence[Mapping[int, Profile]]) -> list[int]:
    """Return the IDs of total and average rows. `profiles` contains each part's numeric column profiles."""
    summary_rows = set(_find_labeled_totals(blocks, profiles))
    for part_index, columns in enumerate(profiles):
        part_blocks = [stored for stored in blocks.stored_blocks if stored.part == part_index]
        row_count = sum(stored.size for stored in part_blocks)
        informative = {
            j: column
            for j, column in columns.items()
            if column.distinct_values is None or len(column.distinct_values) > 3
        }
        if row_count >= MIN_ROWS and informative:
            summary_rows.update(
                _find_edge_summaries(part_blocks, informative), _find_leading_total(part_blocks[0].load(), informative)
            )
        if row_count <= MAX_SEARCH_ROWS and len(informative) > 1:
            summary_rows.update(_find_unlabeled_subtotals(part_blocks, list(informative)[-MAX_SEARCH_COLUMNS:]))
    return sorted(summary_rows)


def _gather_numbers(blocks: Sequence[Block], columns: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the row IDs of `blocks`, and the values of `columns` with shape (rows, columns)."""
    values = [np.concatenate([block.get_numbers(j) for block in blocks]) for j in columns]
    return np.concatenate([block.row_ids for block in blocks]), np.column_stack(values)


def _find_edge_summaries(stored: Sequence[StoredBlock], columns: Mapping[int, Profile]) -> list[int]:
    """Return a total in the first row, or a total or average near the end together with the rows below it."""
    top_rows, top = _gather_numbers([stored[0].load()], list(columns))
    rows, bottom = _gather_numbers(load_last_blocks(stored, MAX_SUMMARY_ROWS), list(columns))
    totals, counts = (np.array([getattr(item, name) for item in columns.values()]) for name in ("total", "count"))
    row_count = sum(item.size for item in stored)
    for depth in range(min(MAX_SUMMARY_ROWS, row_count - MIN_ROWS + 1), 0, -1):
        row = bottom[-depth]
        top_duplicate = [int(top_rows[0])] if np.array_equal(top[0], row, equal_nan=True) else []
        excluded = np.vstack([top[: len(top_duplicate)], bottom[-depth:]])
        remaining_sums, count = totals - np.nansum(excluded, axis=0), counts - np.isfinite(excluded).sum(axis=0)
        if _is_sum(row, remaining_sums, columns, depth == 1) or _is_average(
            row, remaining_sums / count.clip(min=1), columns
        ):
            return [*top_duplicate, *rows[-depth:].tolist()]
    return [int(top_rows[0])] if _is_sum(top[0], totals - top[0], columns, at_end=True) else []


def _find_leading_total(block: Block, columns: Mapping[int, Profile]) -> list[int]:
    """Return the first row if it is a labeled total of at least the other rows' sum, as in a top-N export."""
    is_labeled = any(
        re.fullmatch(rf"\s*(?:{TOTAL_PATTERN}):?\s*", block.get_cell_text(j, 0), re.I)
        for j in range(len(block.columns))
    )
    exceeds_rest = any(
        2 * block.get_numbers(j)[0] >= column.total > 0 <= column.minimum for j, column in columns.items()
    )
    return [int(block.row_ids[0])] if is_labeled and exceeds_rest else []


def _compute_precision(row: np.ndarray) -> np.ndarray:
    """Return the place value of the last significant digit of each number in `row`."""
    return np.array([10.0 ** -next((d for d in range(9) if round(value, d) == value), 9) for value in row.tolist()])


def _is_sum(row: np.ndarray, sums: np.ndarray, columns: Mapping[int, Profile], at_end: bool) -> bool:
    """Return whether `row` matches `sums` in half the columns, or exactly in one if `at_end`.

    Small integers do not count, because they match by chance.
    """
    is_nonzero = np.isfinite(row) & (row != 0)
    relative_errors = np.abs(sums - row) / np.where(is_nonzero, np.abs(row), np.nan)
    if not (matches := relative_errors < ROUNDING_TOLERANCE).any():
        return False
    magnitudes = np.abs(row) / _compute_precision(row)
    if matches.sum() >= max(2, is_nonzero.sum() / 2) and np.log(magnitudes[matches]).sum() > np.log(
        2 * MIN_SIGNIFICANT_SUM
    ):
        return True
    is_eligible = [
        column.count >= MIN_ROWS_SINGLE_COLUMN and (column.minimum * column.maximum >= 0 or not column.is_integer)
        for column in columns.values()
    ]
    return at_end and bool(
        ((relative_errors < EXACT_TOLERANCE) & (magnitudes > MIN_SIGNIFICANT_SUM))[is_eligible].any()
    )


def _is_average(row: np.ndarray, means: np.ndarray, columns: Mapping[int, Profile]) -> bool:
    """Return whether `row` equals `means` to its own precision, with too many digits to match by chance."""
    is_finite = np.isfinite(row)
    precision = _compute_precision(row[is_finite])
    ranges = np.array([column.maximum - column.minimum for column in columns.values()])[is_finite]
    probability = np.prod((4 * precision / np.maximum(ranges, precision)).clip(max=1))
    return bool(
        is_finite.sum() > 1
        and (np.abs(row - means)[is_finite] <= 0.51 * precision).all()
        and probability < MAX_CHANCE_PROBABILITY
    )


def _find_unlabeled_subtotals(stored: Sequence[StoredBlock], columns: Sequence[int]) -> list[int]:
    """Return the rows that sum the preceding run or the preceding subtotals, if they cover most of the table."""
    arrays = [_gather_numbers([entry.load()], columns) for entry in stored]
    rows, values = map(np.concatenate, zip(*arrays, strict=True))
    values, indices, start = np.nan_to_num(values), list[int](), 0

    def match_sums(totals: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        matches = np.abs(totals - candidates) < ROUNDING_TOLERANCE * np.abs(candidates)
        return matches.sum(axis=-1) >= max(2, values.shape[1] / 2)

    subtotal_indices: list[int] = []
    while start < len(values):
        run = values[start : start + MAX_RUN_LENGTH]
        if subtotal_indices and match_sums(np.cumsum(values[subtotal_indices[::-1]], axis=0), run[0]).any():
            indices.append(start)
        elif (hits := np.flatnonzero(match_sums(np.cumsum(run, axis=0)[1:-1], run[2:]))).size:
            subtotal_indices.append(start + 2 + int(hits[0]))
            indices.append(subtotal_indices[-1])
        else:
            break
        start = indices[-1] + 1
    return rows[indices].tolist() if len(subtotal_indices) > 1 and start > 0.6 * len(values) else []


def find_filler_rows(blocks: BlockSequence, numeric: Collection[int], nonempty_columns: Collection[int]) -> list[int]:
    """Return the trailing rows that contain only zeros and blanks, if there are at least two."""
    filler: list[int] = []
    for stored in reversed(blocks.stored_blocks):
        block = stored.load()
        empty, has_blank = np.ones(stored.size, bool), np.zeros(stored.size, bool)
        for j, column in enumerate(block.columns):
            blank = get_blank_mask(column)
            empty &= np.nan_to_num(block.get_numbers(j)) == 0 if j in numeric else blank
            has_blank |= blank & (j in nonempty_columns)
        data_indices = np.flatnonzero(~(empty & has_blank))
        filler += block.row_ids[data_indices[-1] + 1 if len(data_indices) else 0 :].tolist()
        if len(data_indices):
            return sorted(filler) if len(filler) > 1 else []
    return []


def _find_labeled_totals(blocks: BlockSequence, profiles: Sequence[Mapping[int, Profile]]) -> list[int]:
    """Return the rows labeled as totals, if the sums confirm the label: Total is also a company name."""
    if not any(stored.has_text for stored in blocks.stored_blocks):
        return []
    numeric = list(profiles[0])

    def scan_block(block: Block) -> tuple[list[int], list[int], np.ndarray, int]:
        is_labeled, certain_rows = np.zeros(len(block.row_ids), bool), []
        for j, column in enumerate(block.columns):
            if not isinstance(column, TextColumn) or not column.may_match(_TOTAL_LABEL):
                continue
            if any(cell_format.kind == "text" for cell_format in column.count_formats()):
                hits = column.match_pattern(_TOTAL_LABEL)
                is_labeled |= hits
                hit_indices = np.flatnonzero(hits).tolist()
                certain_rows += [
                    int(block.row_ids[i])
                    for i in hit_indices
                    if j in numeric or _UNAMBIGUOUS_LABEL.fullmatch(column.get_cell_text(i))
                ]
        labeled_indices = np.flatnonzero(is_labeled)
        sums = np.array([np.nansum(block.get_numbers(j)[labeled_indices]) for j in numeric])
        run_count = sum(
            any(_is_sum_of_neighbors(block.get_numbers(j), index) for j in numeric)
            for index in labeled_indices[:MAX_FOOTER_ROWS].tolist()
        )
        return block.row_ids[labeled_indices].tolist(), certain_rows, sums, run_count

    results = list(blocks.map(scan_block))
    rows = [row for result in results for row in result[0]]
    certain_rows = [row for result in results for row in result[1]]
    sums, run_count = sum(result[2] for result in results), sum(result[3] for result in results)
    remaining_sums = np.array([sum(part[j].total for part in profiles) for j in numeric]) - sums
    other_row_count = blocks.size - len(rows)
    ratios = np.divide(sums, remaining_sums, out=np.zeros_like(sums), where=remaining_sums != 0)
    # Subtotals equal the sum of the data rows; with a grand total they equal twice that sum.
    is_confirmed = (np.abs(ratios - 1) < ROUNDING_TOLERANCE).any() or (np.abs(ratios - 2) < ROUNDING_TOLERANCE).any()
    is_confirmed = is_confirmed or 2 * run_count > min(len(rows), MAX_FOOTER_ROWS)
    return rows if is_confirmed and other_row_count > 1.5 * len(rows) else sorted(set(certain_rows))


def _is_sum_of_neighbors(values: np.ndarray, index: int) -> bool:
    """Return whether `values[index]` has several digits and equals the sum of two or more adjacent values."""
    is_significant = abs(values[index]) >= 1000 or values[index] % 1 != 0
    runs = (np.cumsum(side[:MAX_RUN_LENGTH])[1:] for side in (values[index + 1 :], values[:index][::-1]))
    return bool(is_significant) and any((np.abs(sums / values[index] - 1) < EXACT_TOLERANCE).any() for sums in runs)
