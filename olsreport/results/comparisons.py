"""Comparisons between groups of rows, and between alternative models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Group:
    name: str
    rows: int
    r_squared: float
    verdicts: Mapping[str, str]
    effects: Mapping[str, tuple[float, float, float]]
    """The estimate and confidence bounds of each estimable feature's effect, over the pooled range."""


@dataclass(frozen=True)
class Difference:
    feature: str
    p_value: float
    adjusted_p_value: float
    differs: bool


@dataclass(frozen=True)
class Groups:
    column: str
    groups: Sequence[Group]
    too_small: Mapping[str, int]
    differences: Sequence[Difference]


@dataclass(frozen=True)
class AlternativeModel:
    label: str
    formula: str
    target: str
    comparable: bool
    """Whether it has the same response as the baseline model, so that their errors are comparable."""
    coefficients: int
    r_squared: float
    aic: float
    loo_error: float
    nesting: str | None = None
    """`larger` if it nests the baseline model, and `smaller` if the baseline model nests it."""
    f_statistic: float = np.nan
    f_df: int = 0
    p_value: float = np.nan
    robust_p_value: float = np.nan


@dataclass(frozen=True)
class Comparison:
    models: Sequence[AlternativeModel]
    """The baseline model is first."""
    preferred: str
