"""The arrays that the plots draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from olsreport.results.effects import Slice


class RowStatistics(NamedTuple):
    fitted: np.ndarray
    residual: np.ndarray
    leverage: np.ndarray
    studentized: np.ndarray
    """The internally studentized residual; zero for a row with leverage 1."""
    cooks_distance: np.ndarray
    within_leverage: np.ndarray
    """The leverage excluding fixed effects. Like `cooks_distance`, it covers only the coefficients."""


@dataclass(frozen=True)
class Curve:
    row_slice: Slice | None
    grid: np.ndarray
    mean_and_bounds: np.ndarray
    """Shape (3, len(grid)): the mean prediction and its confidence bounds."""


@dataclass(frozen=True)
class PartialResidualData:
    name: str
    x: np.ndarray
    partial_residuals: np.ndarray
    """The partial residuals, on the target's scale."""
    curves: Sequence[Curve]
    labels: Sequence[str]
    """The labels of the grid points, for a factor."""
    level_count: int


@dataclass(frozen=True)
class TimeSeriesPlotData:
    label: str
    timestamps: np.ndarray
    actual: np.ndarray
    expected: np.ndarray
    future: np.ndarray
    """Shape (4, periods): the timestamp, the forecast and its prediction bounds."""


@dataclass(frozen=True)
class PlotData:
    sample_count: int
    """The number of leading rows that are a random sample. The remaining rows are the most extreme."""
    most_influential_row: int
    """The most influential row."""
    positions: np.ndarray
    actual: np.ndarray
    expected: np.ndarray
    row_statistics: RowStatistics
    cook_cutoff: float
    columns: Sequence[PartialResidualData]
    series: Sequence[TimeSeriesPlotData]
    """The aggregate series, followed by those of the anomalous and the largest units."""
    weights: np.ndarray | None = None
    """Of the sample rows: the product of any weights, frequency, and exposure or trials."""

    @property
    def sample_weights(self) -> np.ndarray:
        return np.ones(self.sample_count) if self.weights is None else self.weights
