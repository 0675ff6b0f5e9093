"""Detects rows duplicated by a join. An ID column is required, since distinct observations can be equal."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from olsreport.io import name_patterns
from olsreport.io.blocks import Block, BlockSequence, get_blank_mask
from olsreport.io.values.profile import Profile
from olsreport.io.values.text import TextColumn

MIN_DISTINCT_IDS = 5
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_duplicate_rows(blocks: BlockSequence, numeric: Mapping[int, Profile]) -> tuple[list[int], str]:
    """Return the IDs of duplicate rows after their first occurrence, and the name of the key that identifies them."""
    layout = blocks.parts[0].layout
    increasing = {j for j, column in numeric.items() if column.is_increasing}
    compared_columns = sorted(set(range(len(layout.names))) - (increasing & layout.unnamed))
    # Hash numbers where they are exact, since a column may be text in only some blocks. Long IDs are exact only as
    # text.
    exact_columns = {j for j, column in numeric.items() if column.maximum < 2**53}
    first_block = replace(blocks, stored_blocks=blocks.stored_blocks[:1])
    for key, name in enumerate(layout.names):
        if name_patterns.is_id(name) and key not in increasing and not blocks.parts[0].skipped_columns:
            is_candidate = (
                len(blocks.stored_blocks) == 1
                or _find_duplicates_by_key(first_block, key, compared_columns, exact_columns, 0) is not None
            )
            if is_candidate and (
                duplicates := _find_duplicates_by_key(blocks, key, compared_columns, exact_columns, MIN_DISTINCT_IDS)
            ):
                return duplicates, name
    return [], ""


def _find_duplicates_by_key(
    blocks: BlockSequence, key: int, compared_columns: Iterable[int], exact_columns: Collection[int], min_distinct: int
) -> list[int] | None:
    """Return the rows that repeat a value of column `key`, or None if two rows with the same key differ."""

    def hash_columns(columns: Iterable[int]) -> np.ndarray:
        block_hashes = blocks.map(
            lambda block: _hash_rows(block, columns, exact_columns)[~get_blank_mask(block.columns[key])]
        )
        return np.concatenate(list(block_hashes))

    ids = hash_columns([key])
    sorted_ids = np.sort(ids)
    repeats = np.flatnonzero(sorted_ids[1:] == sorted_ids[:-1])
    if not len(repeats) or len(ids) - len(repeats) < min_distinct:
        return []
    order = np.argsort(ids, kind="stable")
    row_hashes = hash_columns(compared_columns)[order]
    if (row_hashes[repeats] != row_hashes[repeats + 1]).any():
        return None
    rows = np.concatenate(list(blocks.map(lambda block: block.row_ids[~get_blank_mask(block.columns[key])])))
    return np.sort(rows[order[repeats + 1]]).tolist()


def _hash_rows(block: Block, columns: Iterable[int], exact_columns: Collection[int]) -> np.ndarray:
    hashes = np.zeros(len(block.row_ids), np.uint64)
    for j in columns:
        cells = block.columns[j]
        if j not in exact_columns and isinstance(cells, TextColumn):
            column_hashes = np.fromiter(map(hash, cells.dictionary.to_pylist()), np.int64)[cells.codes]
        else:
            column_hashes = np.nan_to_num(block.get_numbers(j), nan=np.inf)
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ column_hashes.view(np.uint64)) * _HASH_MULTIPLIER
    return hashes
