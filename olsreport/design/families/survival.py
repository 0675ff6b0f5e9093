"""The exponential survival model: a yes/no event, with its duration as the exposure."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from olsreport.design.families.poisson import QuasiPoisson
from olsreport.preprocessing.dataset import Dataset
from olsreport.preprocessing.semantics import is_binary_column


@dataclass(frozen=True)
class ExponentialSurvival(QuasiPoisson):
    is_discrete = True
    priority = 1

    @classmethod
    def match_target(cls, dataset: Dataset) -> Self | None:
        return cls(dispersion=1) if dataset.roles.exposure and is_binary_column(dataset.roles.target) else None

    def scale_to_response(self, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Return the probability of the event within the duration `size`, at the hazard `mean`."""
        return -np.expm1(-mean * size)

    def compute_quantile(
        self,
        probability: float,
        linear: np.ndarray,
        linear_variance: np.ndarray,
        overdispersion: float,
        size: np.ndarray,
    ) -> np.ndarray:
        """Return a bound of the hazard's confidence interval."""
        return self.link.inverse(linear + special.ndtri(probability) * np.sqrt(linear_variance))
