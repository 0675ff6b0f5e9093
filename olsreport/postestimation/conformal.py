"""Compute the error quantiles of prediction intervals, for new rows, forecasts and the latest period."""

import numpy as np

from olsreport.estimation.distributions import compute_t_quantile

MIN_CONFORMAL_DF = 100  # with fewer independent errors, their tail quantiles are noisier than Student's t


def compute_error_quantiles(standardized_errors: np.ndarray, alpha: float, df: float) -> np.ndarray:
    """Return the lower and upper bound of a new error, in the unit of the out-of-sample `standardized_errors`.

    `df` is their effective number. The bounds are conformal order statistics if that is large, else t's.
    """
    if df < MIN_CONFORMAL_DF:
        return np.array([-1, 1]) * compute_t_quantile(alpha, df)
    lower, upper = np.quantile(standardized_errors, [alpha / 2, 1 - alpha / 2], method="weibull")
    return np.array([min(lower, 0), max(upper, 0)])
