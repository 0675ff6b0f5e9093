"""Forward-fills columns that have a value only in the first row of each run, such as pivot table labels."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from olsreport.io import arrays, name_patterns
from olsreport.io.blocks import Block, BlockSequence, ColumnData, get_blank_mask
from olsreport.io.sources.part import format_number_cell
from olsreport.io.values.text import TextColumn, classify_column

MAX_CHANCE_PROBABILITY = 1e-3  # the probability of the pattern of blanks if they were random
LEADING_COLUMNS = 3
MIN_LABELS, MIN_FIELDS = 2, 3  # fewer non-blank cells may be incidental comments
MAX_LABELED_FRACTION = 0.5


def forward_fill_runs(
    blocks: BlockSequence, excluded: Collection[int], na_values: Sequence[str]
) -> tuple[BlockSequence, list[int]]:
    """Return the forward-filled blocks and the indices of the filled columns. Columns in `excluded` are not filled."""
    first_block = blocks.stored_blocks[0].load()
    sparse_columns = [
        j for j, column in enumerate(first_block.columns) if j not in excluded and 0 < get_blank_mask(column).mean() < 1
    ]
    if not sparse_columns:
        return blocks, []
    names = blocks.parts[0].layout.names
    for key in (j for j, name in enumerate(names) if j < LEADING_COLUMNS or name_patterns.is_key(name)):
        if key not in sparse_columns and (columns := _find_run_start_columns(blocks, key, sparse_columns, MIN_FIELDS)):
            return blocks.replace_columns(_fill_blocks(blocks, dict.fromkeys(columns, key), na_values)), columns
    keys = _find_label_columns(blocks, sparse_columns)
    return (blocks.replace_columns(_fill_blocks(blocks, keys, na_values)), list(keys)) if keys else (blocks, [])


def _iterate_continuations(blocks: BlockSequence, key: int) -> Iterator[tuple[Block, np.ndarray]]:
    """Yield each block, and a mask of the rows whose `key` cell is blank or equals that of the previous row."""
    last_key = None
    for stored in blocks.stored_blocks:
        block = stored.load()
        column = block.columns[key]
        values = column.codes if isinstance(column, TextColumn) else column
        repeats_key = np.concatenate([[block.get_cell_text(key, 0) == last_key], values[1:] == values[:-1]])
        last_key = block.get_cell_text(key, stored.size - 1)
        yield block, repeats_key | get_blank_mask(column)


def _find_run_start_columns(
    blocks: BlockSequence, key: int, columns: Sequence[int], min_count: int = MIN_LABELS
) -> list[int]:
    """Return those of `columns` that are blank wherever `key` repeats, unless that is likely by chance."""
    value_counts, start_count, continuation_count = dict.fromkeys(columns, 0), 0, 0
    for block, continues in _iterate_continuations(blocks, key):
        is_present = {j: ~get_blank_mask(block.columns[j]) for j in value_counts}
        value_counts = {
            j: n + int(is_present[j].sum()) for j, n in value_counts.items() if not is_present[j][continues].any()
        }
        start_count, continuation_count = (
            start_count + int((~continues).sum()),
            continuation_count + int(continues.sum()),
        )
        if not value_counts or not continuation_count:
            return []
    log_probabilities = {
        j: _compute_log_permutations(start_count, n) - _compute_log_permutations(start_count + continuation_count, n)
        for j, n in value_counts.items()
        if n >= min_count
    }
    return [j for j, log_probability in log_probabilities.items() if log_probability < math.log(MAX_CHANCE_PROBABILITY)]


def _compute_log_permutations(row_count: int, selected_count: int) -> float:
    return math.lgamma(row_count + 1) - math.lgamma(row_count - selected_count + 1)


def _find_label_columns(blocks: BlockSequence, sparse_columns: Sequence[int]) -> dict[int, int]:
    """Map each leading label column, and each column that depends on it, to the label column that defines its runs."""
    first_block, keys = blocks.stored_blocks[0].load(), dict[int, int]()
    outer_starts = np.arange(len(first_block.row_ids)) == 0
    names = blocks.parts[0].layout.names
    for j, column in enumerate(first_block.columns):
        is_present = ~get_blank_mask(column)
        if not is_present.any():
            continue
        labels = [first_block.get_cell_text(j, position) for position in np.flatnonzero(is_present)[:1000].tolist()]
        has_text = isinstance(column, TextColumn) and any(
            cell_format.kind in ("text", "date") for cell_format in column.count_formats()
        )
        is_label_type = has_text or name_patterns.is_key(names[j]) or name_patterns.tokenize_name(names[j]) == ["year"]
        # A flag that is either set or blank repeats its value, whereas labels are distinct.
        has_distinct_labels = len(labels) >= MIN_LABELS and (bool(keys) or len(set(labels)) == len(labels))
        is_sparse = is_present.mean() <= MAX_LABELED_FRACTION or (
            name_patterns.is_key(names[j]) and _find_run_start_columns(blocks, j, sparse_columns) != [j]
        )
        if not (
            j in sparse_columns
            and is_label_type
            and has_distinct_labels
            and is_sparse
            and is_present[outer_starts].all()
        ):
            break
        keys, outer_starts = dict.fromkeys(_find_run_start_columns(blocks, j, sparse_columns), j) | keys, is_present
    return keys


def _fill_blocks(
    blocks: BlockSequence, keys: dict[int, int], na_values: Sequence[str]
) -> Iterator[dict[int, ColumnData]]:
    """Yield each block's filled columns. `keys` maps each column to the column that defines its runs."""
    runs = {key: _iterate_continuations(blocks, key) for key in set(keys.values())}
    previous: dict[int, ColumnData] = dict.fromkeys(keys, np.array([np.nan]))
    for stored in blocks.stored_blocks:
        block, columns = stored.load(), {}
        positions = np.arange(1, stored.size + 1)
        source_indices = {
            key: np.maximum.accumulate(np.where(next(continuations)[1], 0, positions))
            for key, continuations in runs.items()
        }
        for j, key in keys.items():
            columns[j] = _concatenate_cells(previous[j], block.columns[j], na_values)[source_indices[key]]
            previous[j] = columns[j][np.array([-1])]
        yield columns


def _concatenate_cells(upper: ColumnData, lower: ColumnData, na_values: Sequence[str]) -> ColumnData:
    if isinstance(upper, np.ndarray) and isinstance(lower, np.ndarray):
        return np.concatenate([upper, lower])
    parts = [
        arrays.take(part.dictionary, part.codes)
        if isinstance(part, TextColumn)
        else arrays.from_strings([*map(format_number_cell, part.tolist())])
        for part in (upper, lower)
    ]
    return classify_column(pa.concat_arrays(parts), na_values)
