"""The distribution of one feature, from which the terms in `design.terms` propose curves for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from olsreport.io.table import Column
from olsreport.preprocessing.dataset import Dataset

ROWS_PER_DF = 10
CLIP_FRACTION = 0.01  # the fraction of the rows in each tail that sets no knot, and is clipped in an interaction


@dataclass(frozen=True, eq=False)
class FeatureSample:
    column: Column
    dataset: Dataset
    is_numeric: bool
    is_logged: bool
    """Whether the feature is log-transformed in the model."""

    @property
    def index(self) -> int:
        return self.column.index

    @property
    def value_range(self) -> tuple[float, float]:
        return self.dataset.row_selection.value_ranges[self.index]

    @cached_property
    def values(self) -> np.ndarray:
        return self.dataset.sample.values[self.index]

    @cached_property
    def value_counts(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.values, return_counts=True)

    def compute_quantiles(self, probabilities: np.ndarray | Sequence[float], max_count: float = np.inf) -> np.ndarray:
        """Return the quantiles at `probabilities`, counting at most `max_count` rows for any one value."""
        cumulative_counts = np.minimum(self.value_counts[1], max_count).cumsum()
        return self.value_counts[0][
            np.searchsorted(cumulative_counts, np.array(probabilities) * cumulative_counts[-1]).clip(
                max=len(cumulative_counts) - 1
            )
        ]

    @cached_property
    def center(self) -> float:
        if self.is_logged:
            return float(f"{np.median(self.values):.2g}")
        std = self.values.std()
        return round(float(self.values.mean()), 1 - int(np.floor(np.log10(std)))) if std else 0

    def get_knots(self, df: int) -> np.ndarray | None:
        """Return the knots of a natural spline with `df` degrees of freedom, if the rows can support one."""
        row_count, (distinct, counts) = len(self.values), self.value_counts
        if not self.is_numeric or len(distinct) <= df + 1 or (df > 2 and row_count < ROWS_PER_DF * df):
            return None
        probabilities = np.linspace(0, 1, df + 1).clip(2 * CLIP_FRACTION, 1 - 2 * CLIP_FRACTION)
        knots = np.unique(self.compute_quantiles(probabilities, max((row_count - counts.max()) / df, 1)))
        return knots if len(knots) > max(df // 2, 2) else None
