"""Links between the linear predictor and the mean. The same functions serve as transforms of the response."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

_MAX_EXPONENT = 700
_MAX_LOG_VARIANCE = 0.5  # beyond this, the lognormal mean correction is too sensitive to the variance estimate


@dataclass(frozen=True)
class Link:
    """The identity link, and the interface of the others."""

    kind: ClassVar[str] = "identity"

    def transform(self, mean: np.ndarray) -> np.ndarray:
        """Return the linear predictor whose mean is `mean`."""
        return mean

    def inverse(self, linear: np.ndarray) -> np.ndarray:
        """Return the inverse of the link without a retransformation correction, as a quantile needs."""
        return linear

    def compute_mean(self, linear: np.ndarray) -> np.ndarray:
        return self.inverse(linear)

    def compute_derivative(self, mean: np.ndarray) -> np.ndarray:
        """Return the derivative of the mean with respect to the linear predictor."""
        return np.ones_like(mean)

    def get_normal_mean(self, linear: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
        """Return the mean of a response whose transform is normal with mean `linear` and this `variance`."""
        return self.inverse(linear)

    def get_response_variance(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the variance of a response whose transform has this `variance`."""
        return self.compute_derivative(mean) ** 2 * variance

    def calibrate(self, linear: np.ndarray, outcome: np.ndarray, weights: np.ndarray | None) -> Link:
        """Return the link with the retransformation correction that makes the means sum to the total `outcome`."""
        return self


@dataclass(frozen=True)
class LogLink(Link):
    kind = "log"
    log_base: float = 1
    """The natural log of the logarithm's base."""
    log_shift: int = 0
    """1 for log1p."""
    smearing: float = 1
    """Duan's factor, from the exponential of a mean log to the mean."""

    def transform(self, mean: np.ndarray) -> np.ndarray:
        return np.log((mean + self.log_shift) / self.smearing) / self.log_base

    def inverse(self, linear: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(self.log_base * linear, _MAX_EXPONENT)) - self.log_shift

    def compute_mean(self, linear: np.ndarray) -> np.ndarray:
        return self.smearing * np.exp(np.minimum(self.log_base * linear, _MAX_EXPONENT)) - self.log_shift

    def compute_derivative(self, mean: np.ndarray) -> np.ndarray:
        return self.log_base * (mean + self.log_shift)

    def get_normal_mean(self, linear: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
        return self.inverse(linear + np.minimum(self.log_base**2 * variance, _MAX_LOG_VARIANCE) / 2 / self.log_base)

    def get_response_variance(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return (mean + self.log_shift) ** 2 * np.expm1(self.log_base**2 * variance)

    def calibrate(self, linear: np.ndarray, outcome: np.ndarray, weights: np.ndarray | None) -> Link:
        actual, median = (np.average(y + self.log_shift, weights=weights) for y in (outcome, self.inverse(linear)))
        return LogLink(self.log_base, self.log_shift, float(actual / median))


@dataclass(frozen=True)
class SqrtLink(Link):
    kind = "sqrt"

    def transform(self, mean: np.ndarray) -> np.ndarray:
        return np.sqrt(mean)

    def inverse(self, linear: np.ndarray) -> np.ndarray:
        return np.maximum(linear, 0) ** 2

    def compute_derivative(self, mean: np.ndarray) -> np.ndarray:
        return 2 * np.sqrt(mean)

    def get_normal_mean(self, linear: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
        return self.inverse(linear) + variance * (linear > 0)


@dataclass(frozen=True)
class LogitLink(Link):
    kind = "logit"

    def transform(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def inverse(self, linear: np.ndarray) -> np.ndarray:
        return special.expit(linear)

    def compute_derivative(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)


RESPONSE_TRANSFORMS: frozendict[str, Link] = frozendict(
    log=LogLink(), log1p=LogLink(log_shift=1), log10=LogLink(np.log(10)), log2=LogLink(np.log(2)), sqrt=SqrtLink()
)
