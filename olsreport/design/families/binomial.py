"""Logistic regression, for a yes/no target or for successes out of trials."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from olsreport.design.families.base import Family
from olsreport.design.links import LogitLink
from olsreport.preprocessing.dataset import Dataset
from olsreport.preprocessing.semantics import is_binary_column


@dataclass(frozen=True)
class Binomial(Family):
    name = "logistic"
    link = LogitLink()
    statsmodels_names = ("Binomial", "Logit")
    is_discrete = True
    priority = 1
    mean_bounds = (0, 1)

    @classmethod
    def match_target(cls, dataset: Dataset) -> Self | None:
        if dataset.roles.trials:
            return cls()
        return cls(dispersion=1) if is_binary_column(dataset.roles.target) and not dataset.roles.exposure else None

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def compute_unit_deviance(self, outcome: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (special.rel_entr(outcome, mean) + special.rel_entr(1 - outcome, 1 - mean))

    def get_firth_adjustment(self, outcome: np.ndarray) -> tuple[float, float]:
        return 0.5, 1

    def compute_quantile(
        self,
        probability: float,
        linear: np.ndarray,
        linear_variance: np.ndarray,
        overdispersion: float,
        size: np.ndarray,
    ) -> np.ndarray:
        """Return a quantile of the proportion of the trials or, for a yes/no target, of its probability."""
        if self.dispersion:
            return self.link.inverse(linear + special.ndtri(probability) * np.sqrt(linear_variance))
        mean = self.link.compute_mean(linear)
        variance = mean * (1 - mean)
        # The beta distribution with the mean and variance of the observed proportion.
        correlation = (1 / size + overdispersion * variance + linear_variance * variance).clip(1e-12, 0.999)
        concentration = 1 / correlation - 1
        proportion_bound = special.betaincinv(mean * concentration, (1 - mean) * concentration, probability)
        return (np.floor if probability < 0.5 else np.ceil)(proportion_bound * size) / size
