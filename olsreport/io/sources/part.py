"""The interface between a source and the reader: a layout, and the data rows in chunks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from olsreport.io.layout.header import Layout


@dataclass(frozen=True)
class RawBlock:
    size: int
    columns: Sequence[np.ndarray | pa.Array]
    """Float arrays for the columns that the source or the CSV parser read as numbers, else string arrays."""
    ragged: Mapping[int, int] = field(default_factory=dict)
    """The cell count of each row whose width differs from the header's, by row index."""
    error: tuple[int, str] | None = None
    """The index of the row at which parsing stopped, and the error message."""


@dataclass(frozen=True)
class Part:
    """One file, sheet or DataFrame."""

    name: str
    layout: Layout
    chunks: Callable[[], Iterator[Any]]
    parse: Callable[[Any, Collection[int]], RawBlock]
    """Parses a chunk, given the indices of the columns that must remain text. Called on worker threads."""
    decimal_mark: str | None = "."
    """The default decimal mark, if no cell implies one."""
    parser_decimal_mark: str | None = None
    """The decimal mark with which `parse` converts text to floats, or None if it does not."""
    is_typed: bool = True
    """Whether the source stores numbers in binary, so that they have no raw text to preserve."""
    description: str = ""
    notes: Sequence[str] = ()
    label_columns: Collection[int] = ()
    """The columns that only label rows, such as a DataFrame's index."""
    hidden_columns: Collection[int] = ()
    skipped_columns: Collection[int] = ()
    """The list and long-text columns, which are read as blanks because they are large and cannot be features."""
    categories: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """The columns that the source declares categorical, each with its levels if they are ordered."""


def format_number_cell(value: float) -> str:
    """Format `value` without exactly three decimals, which could be parsed as a thousands group."""
    if value != value:
        return ""
    text = repr(value).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and text[-3:].isdigit() else text
