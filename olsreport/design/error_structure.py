"""The error structure of a model: its covariance type and any autocorrelation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from olsreport.preprocessing.grouping import Grouping
from olsreport.preprocessing.timeline import Timeline


class AR1Parameters(NamedTuple):
    rho: float
    """The autoregressive coefficient: the fraction of a shock that remains after one step."""
    signal_variance_ratio: float
    """The fraction of each step's innovation variance that enters the AR(1) state. The rest is white noise."""


IID_ERRORS = AR1Parameters(0, 1)


AR1_GRID = (
    IID_ERRORS,
    AR1Parameters(-0.35, 1),
    *(AR1Parameters(0.3, ratio) for ratio in (1, 0.5)),
    *(AR1Parameters(0.55, ratio) for ratio in (1, 0.6, 0.3)),
    *(AR1Parameters(rho, ratio) for rho in (0.75, 0.87) for ratio in (1, 0.6, 0.3, 0.12, 0.04)),
    *(AR1Parameters(rho, ratio) for rho in (0.94, 0.98, 0.999) for ratio in (1, 0.8, 0.55, 0.3, 0.12, 0.04, 0.01)),
)


@dataclass(frozen=True)
class ErrorStructure:
    covariance_type: str = "hc3"
    """`classical`, `hc0` to `hc3`, `hac` or `cluster`."""
    timeline: Timeline | None = None
    unit: Grouping | None = None
    """The units of a panel."""
    row_grid: tuple[AR1Parameters, ...] = ()
    """The candidates, among which REML selects, for the errors of consecutive rows. Empty for independent errors."""
    period_grid: tuple[AR1Parameters, ...] = ()
    """The same for consecutive period fixed effects."""
    half_life: float = np.inf
    """The age in periods at which a row's weight halves, in a ridge fit."""
