"""The best linear unbiased predictor of noisy group means, for the effects of many levels and for predictions."""

from typing import NamedTuple

import numpy as np


class Blup(NamedTuple):
    means: np.ndarray
    variances: np.ndarray
    between_variance: float
    """The estimated variance of the true means."""


def compute_blup(means: np.ndarray, variances: np.ndarray) -> Blup:
    """Shrink `means` with sampling `variances` toward their center, by Morris's (1983) empirical Bayes."""
    group_count, sampling_variances = len(means), np.nan_to_num(variances).clip(1e-300, 1e200)
    if not np.isfinite(means.var()):
        return Blup(means, variances, np.inf)
    weights = 1 / (sampling_variances + means.var())
    deviations = means - np.average(means, weights=weights)
    between_variance = max(
        float(np.average(deviations**2 * group_count / max(group_count - 1, 1) - sampling_variances, weights=weights)),
        0,
    )
    shrinkage = (
        max(group_count - 3, 0) / max(group_count - 1, 1) * sampling_variances / (sampling_variances + between_variance)
    )
    posterior_variances = variances * (1 - shrinkage) + 2 / max(group_count - 3, 1) * (shrinkage * deviations) ** 2
    return Blup(means - shrinkage * deviations, posterior_variances, between_variance)
