"""Coefficient tables, fit statistics and the cross-check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Coefficient:
    term: str
    estimate: float
    std_error: float
    t_value: float
    p_value: float
    ci_low: float
    ci_high: float
    robust_std_error: float
    robust_t_value: float
    robust_p_value: float
    robust_ci_low: float
    robust_ci_high: float
    standardized: float


@dataclass(frozen=True)
class Statistics:
    r_squared: float
    centered_r_squared: float
    adj_r_squared: float
    predicted_r_squared: float
    residual_std_error: float
    loo_error: float
    target_mean: float
    target_sd: float
    f_statistic: float
    f_p_value: float
    df_model: int
    df_residual: int
    ss_model: float
    ss_residual: float
    ss_total: float
    log_likelihood: float
    aic: float
    bic: float
    condition_number: float


@dataclass(frozen=True)
class CrossCheck:
    status: Literal["agrees", "disagrees", "skipped"]
    rows: int = 0
    max_relative_difference: float | None = None
    tolerance: float | None = None
    sampled: bool = False
    """Whether both implementations fitted a sample, with the full fit verified by X'e = 0."""
    version: str | None = None
    coefficients: int | None = None
    """The number of coefficients compared, if the model has too many to compare all."""


@dataclass(frozen=True)
class Autocorrelation:
    correlation: float
    """The lag-1 autocorrelation of the residuals."""
    p_value: float
    is_significant: bool
    rho: float | None = None
    """The AR(1) coefficient that REML estimates, if it was used."""
