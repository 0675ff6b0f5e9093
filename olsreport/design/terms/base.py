"""The interface of a term, and the terms of the baseline model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from olsreport.design.feature_sample import FeatureSample
from olsreport.io.table import Column
from olsreport.preprocessing.dataset import Dataset
from olsreport.preprocessing.row_selection import Key, Values

MIN_STEP_ROWS = 3  # the rows that a value needs for a separate coefficient


class Term:
    """A set of regressors, computed row by row. A term is immutable, and stores all its fitted state."""

    kind: ClassVar[str]

    @property
    def columns(self) -> tuple[Column, ...]:
        """The features that are tested together with this term. A control, such as the weekday, has none."""
        return ()

    @property
    def input_keys(self) -> tuple[Key, ...]:
        return tuple(column.index for column in self.columns)

    @property
    def formula(self) -> str:
        raise NotImplementedError

    @property
    def regressor_names(self) -> list[str]:
        """One name for each regressor."""
        return [self.formula]

    def add_inputs(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with any values of `input_keys` that are derived from other rows, such as a lag."""
        return dataset

    def compute_basis(self, values: Values) -> np.ndarray:
        """Return the regressors for `values`, with shape (regressors, rows)."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ColumnTerm(Term):
    column: Column

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.column,)

    @property
    def formula(self) -> str:
        return self.column.name

    @classmethod
    def propose_terms(cls, feature: FeatureSample) -> Iterator[ColumnTerm]:
        """Yield the terms of this class that the search should try for `feature`."""
        yield from ()


@dataclass(frozen=True, eq=False)
class LinearTerm(ColumnTerm):
    kind = "line"

    def compute_basis(self, values: Values) -> np.ndarray:
        return values[self.column.index][None]


@dataclass(frozen=True, eq=False)
class Dummies(ColumnTerm):
    """A 0/1 regressor for each of `levels`. The design matrix stores them as codes."""

    kind = "levels"
    levels: tuple[int, ...]

    @property
    def regressor_names(self) -> list[str]:
        return [f"{self.column.name}[{self.column.levels.names[level]}]" for level in self.levels]

    def compute_basis(self, values: Values) -> np.ndarray:
        return (values[self.column.index] == np.array(self.levels)[:, None]) * 1.0


@dataclass(frozen=True, eq=False)
class OrdinalScore(ColumnTerm):
    """An ordinal column as its numeric scores. A level that has no score needs an additional dummy."""

    kind = "score"

    @property
    def formula(self) -> str:
        return f"score({self.column.name})"

    @classmethod
    def propose_terms(cls, feature: FeatureSample) -> Iterator[ColumnTerm]:
        """Yield dummies for the inner levels of an ordinal `feature`, which allow unequal steps between levels."""
        (codes, counts), scores = feature.value_counts, np.array(feature.column.levels.scores)
        if len(scores):
            codes = codes[(counts >= MIN_STEP_ROWS) & ~np.isnan(scores[codes.astype(int)])].astype(int)
            yield from [Dummies(feature.column, tuple(codes[1:-1].tolist()))] if len(codes) > 2 else []

    def compute_basis(self, values: Values) -> np.ndarray:
        scores = np.array(self.column.levels.scores)
        return np.nan_to_num(scores, nan=np.nanmean(scores))[values[self.column.index].astype(np.intp)][None]
