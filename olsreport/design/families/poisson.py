"""The log link, fitted by Poisson pseudo-likelihood, which is consistent for the mean whatever the variance."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from olsreport.design.families.base import Family
from olsreport.design.links import LogLink
from olsreport.preprocessing.dataset import Dataset
from olsreport.preprocessing.semantics import is_binary_column, is_rating

MAX_COUNT_MEAN = 10  # above this, counts are modelled as amounts
MIN_DISPERSION = 0.8  # the variance over the mean; a bounded scale has less
CEILING_FRACTION = 0.1  # a maximum with this fraction of the rows may be the upper bound of a scale


@dataclass(frozen=True)
class QuasiPoisson(Family):
    """For non-negative amounts. Without an exposure, `selection.link` decides between it and the identity link."""

    name = "poisson"
    link = LogLink()
    statsmodels_names = ("Poisson", "Log")
    mean_bounds = (0, np.inf)

    @classmethod
    def match_target(cls, dataset: Dataset) -> Self | None:
        return cls() if dataset.roles.exposure else None

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def compute_unit_deviance(self, outcome: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * special.kl_div(outcome, mean)

    def get_firth_adjustment(self, outcome: np.ndarray) -> tuple[float, float]:
        """Return half of the smallest positive `outcome` as half an event, which makes the penalty scale-invariant."""
        return float(outcome.min(initial=outcome.max() or 1, where=outcome > 0)) / 2, 0


@dataclass(frozen=True)
class Poisson(QuasiPoisson):
    """For counts."""

    is_discrete = True
    priority = 1

    @classmethod
    def match_target(cls, dataset: Dataset) -> Self | None:
        roles, target = dataset.roles, dataset.roles.target
        if (
            roles.trials
            or is_binary_column(target)
            or target.kind != "number"
            or target.unit
            or not target.profile.is_integer
            or is_rating(target)
        ):
            return None
        if roles.exposure:
            return cls()
        counts = dataset.sample.values[target.index]
        if dataset.row_selection.value_ranges[target.index][0] != 0 or counts.mean() >= MAX_COUNT_MEAN:
            return None
        at_maximum, below_maximum = (np.count_nonzero(counts == counts.max() - step) for step in (0, 1))
        has_ceiling = at_maximum > max(CEILING_FRACTION * len(counts), below_maximum / 2)
        is_right_skewed = np.mean((counts - counts.mean()) ** 3) > 0
        return cls() if counts.var() >= MIN_DISPERSION * counts.mean() and is_right_skewed and not has_ceiling else None

    def compute_quantile(
        self,
        probability: float,
        linear: np.ndarray,
        linear_variance: np.ndarray,
        overdispersion: float,
        size: np.ndarray,
    ) -> np.ndarray:
        """Return the quantile of the negative binomial distribution."""
        shape = 1 / (overdispersion + linear_variance).clip(1e-4, 1e3)
        mean = (size * self.link.compute_mean(linear)).clip(1e-9, 1e9)
        return np.ceil(special.nbdtrik(probability, shape, shape / (shape + mean)) - 1e-9) / size + 0.0
