"""Batches of rows for fitting. A small table is one batch; a large one is rebuilt batch by batch on each pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from olsreport.design.matrix import DesignMatrix
from olsreport.preprocessing.row_selection import Values

CACHE_ELEMENT_COUNT = 1 << 18  # a batch of this size stays in the processor's cache, which halves the time of a pass
MAX_CHUNK_ELEMENTS = 1 << 20  # bounds one thread's memory when categories are expanded to dummies


@dataclass(frozen=True)
class Batch:
    matrix: DesignMatrix
    """Its first column is all ones, whether or not the model has an intercept."""
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    """Each row's cluster or period, for the standard errors that need one."""
    row_ids: np.ndarray
    indices: np.ndarray
    """Each row's index among all the used rows."""
    values: Values
    fixed_effect_leverage: np.ndarray | None = None
    """The fixed effects' contribution to each row's x'(X'WX)⁻¹x."""
    frequencies: np.ndarray | None = None
    """The number of identical observations that each row represents. `weights` is their total weight."""

    @property
    def observation_weights(self) -> np.ndarray | float:
        """The weight of one observation of each row."""
        weights = 1.0 if self.weights is None else self.weights
        return weights if self.frequencies is None else weights / self.frequencies

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> Batch:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        optional_arrays = (self.weights, self.groups, self.fixed_effect_leverage, self.frequencies)
        weights, groups, fixed_effect_leverage, frequencies = (
            None if array is None else array[rows] for array in optional_arrays
        )
        values = {index: column[rows] for index, column in self.values.items()}
        return Batch(
            self.matrix[rows],
            self.y[rows],
            weights,
            groups,
            self.row_ids[rows],
            self.indices[rows],
            values,
            fixed_effect_leverage,
            frequencies,
        )

    def apply_sqrt_weights(self, array: np.ndarray) -> np.ndarray:
        """Return `array` times the square roots of the weights, which reduces weighted least squares to OLS."""
        return array if self.weights is None else array * np.sqrt(self.weights)

    def iter_chunks(self) -> Iterator[Batch]:
        step = max(MAX_CHUNK_ELEMENTS // self.matrix.column_count, 2 * self.matrix.column_count)
        yield from [self] if len(self) <= step else (self[start : start + step] for start in range(0, len(self), step))


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]

    def concatenate_field(name: str) -> Any:
        arrays = [getattr(batch, name) for batch in batches]
        return None if arrays[0] is None else np.concatenate(arrays)

    values = {index: np.concatenate([batch.values[index] for batch in batches]) for index in batches[0].values}
    arrays = {
        name: concatenate_field(name)
        for name in ("y", "weights", "groups", "row_ids", "indices", "fixed_effect_leverage", "frequencies")
    }
    return Batch(DesignMatrix.concatenate([batch.matrix for batch in batches]), values=values, **arrays)


@dataclass(frozen=True)
class BatchStream:
    sample: Batch
    """A seeded sample, which is every row of a small table."""
    observation_count: int
    max_row_count: int
    """An upper bound on the rows that `map` visits: below `observation_count` if the rows have frequencies."""
    stream: Callable[[Callable[[Batch], Any], str], Iterator[Any]] | None = None

    @classmethod
    def from_batch(cls, batch: Batch) -> BatchStream:
        return cls(batch, len(batch), len(batch))

    def map(self, function: Callable[[Batch], Any], stage: str) -> Iterator[Any]:
        """Yield the result of `function` for each non-empty batch. `stage` labels the progress."""
        if not self.stream:
            return iter([function(self.sample)])
        return self.stream(function, stage)

    def transform_batches(self, transform: Callable[[Batch], Batch]) -> BatchStream:
        """Return a stream that applies `transform`, such as demeaning or reweighting, to each batch."""
        stream = self.stream
        if not stream:
            return BatchStream.from_batch(transform(self.sample))
        transformed = replace(
            self, stream=lambda function, stage: stream(lambda batch: function(transform(batch)), stage)
        )
        return replace(transformed, sample=transform(self.sample))

    def gather_rows(self, predicate: Callable[[Batch], np.ndarray]) -> Batch:
        return concatenate_batches(list(self.map(lambda batch: batch[predicate(batch)], "Gathering")))
