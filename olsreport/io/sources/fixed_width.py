"""Splits whitespace-separated and fixed-width text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from olsreport.io.values.cells import classify_cell

MAJORITY_FRACTION = 0.6
_TOKEN = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
_HORIZONTAL_RULE = re.compile(r"[-=+\s]*")


def _split_tokens(line: str) -> list[str]:
    return [quoted or bare for quoted, bare in _TOKEN.findall(line)] if '"' in line else line.split()


def is_space_separated(lines: Sequence[str]) -> bool:
    """Return whether most `lines` contain a space-delimited number and no other separator."""

    def is_spaced_line(line: str) -> bool:
        tokens = _split_tokens(line)
        numbers = {token for token in tokens if classify_cell(token).kind == "number"}
        has_separator = any(re.search("[,;|]", token) for token in tokens if token not in numbers and " " not in token)
        has_separator |= "," in line and len(numbers) < 2 and "  " not in line  # Week 1,20
        return len(tokens) > 1 and bool(numbers) and not has_separator and "\t" not in line

    body = [line for line in lines if not _HORIZONTAL_RULE.fullmatch(line)]
    # "1 200" and "3 kg" are single cells.
    is_single_column = all(classify_cell(line.strip()).kind != "text" and "  " not in line.strip() for line in body[1:])
    return not is_single_column and sum(map(is_spaced_line, body)) > MAJORITY_FRACTION * len(body)


@dataclass(frozen=True)
class LineSplitter:
    boundaries: Sequence[int]
    """The character offsets that are blank in every line; empty if the columns are not aligned."""

    def split(self, line: str) -> list[str]:
        if _HORIZONTAL_RULE.fullmatch(line):
            return []
        if (
            not self.boundaries
            or line.startswith("#")
            or any(line[index : index + 1].strip() for index in self.boundaries)
        ):
            return _split_tokens(line)
        return [line[start:stop].strip() for start, stop in pairwise([0, *self.boundaries, len(line)])]


def infer_splitter(lines: Sequence[str]) -> LineSplitter:
    """Infer the column boundaries of `lines`. None are needed if all lines have the same number of tokens."""
    body = [line.rstrip() for line in lines if not _HORIZONTAL_RULE.fullmatch(line) and not line.startswith("#")]
    data_indices = [
        i
        for i, line in enumerate(body)
        if 2 * sum(classify_cell(token).kind == "number" for token in _split_tokens(line)) >= 2
    ]
    data_indices = [
        i
        for i in data_indices
        if len(body[i]) > MAJORITY_FRACTION * np.median([len(body[index]) for index in data_indices])
    ]
    first = next((i for i in data_indices if i + 1 in data_indices), 0)
    table = body[max(first - 1, 0) : max(data_indices, default=0) + 1]
    if len(Counter(len(_split_tokens(line)) for line in table)) < 2:
        return LineSplitter(())
    width = max(map(len, table))
    is_nonblank = np.array([[char != " " for char in line.ljust(width)] for line in table])
    occupancy = "".join(np.where(is_nonblank.any(axis=0), "x", " "))
    spans = [match.span() for match in re.finditer("x+", occupancy)]

    def is_column(span: tuple[int, int]) -> bool:
        return bool(is_nonblank[0, slice(*span)].any() and is_nonblank[1:, slice(*span)].any())

    # A single space within a header or a name is not a column boundary.
    pairs = [
        (left, right) for left, right in pairwise(spans) if right[0] - left[1] > 1 or all(map(is_column, (left, right)))
    ]
    boundaries = [left[1] for left, _ in pairs]
    merges_columns = any(
        re.search(r"[0-9] +-?[0-9.]+$", cell) and classify_cell(cell).kind == "text"
        for line in table[1:]
        for cell in LineSplitter(boundaries).split(line)
    )
    return LineSplitter(() if merges_columns else boundaries)
