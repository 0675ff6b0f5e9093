"""The interface of a family: a link, a variance function and a deviance."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from olsreport.design.links import Link
from olsreport.preprocessing.dataset import Dataset


@dataclass(frozen=True)
class Family:
    name: ClassVar[str]
    """The value of `chosen.family` in the JSON result."""
    link: ClassVar[Link]
    statsmodels_names: ClassVar[tuple[str, str]]
    """The family and link classes that the cross-check fits."""
    is_linear: ClassVar[bool] = False
    """Whether one least-squares step gives the solution."""
    is_discrete: ClassVar[bool] = False
    """If true, the distribution gives the prediction interval, and residuals are not checked for outliers."""
    priority: ClassVar[int] = 0
    """Of the families that match a target, the one with the highest is selected."""
    mean_bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    dispersion: float | None = None
    """None if it is estimated from the Pearson residuals."""

    @classmethod
    def match_target(cls, dataset: Dataset) -> Self | None:
        """Return the family if it suits the target of `dataset`, and otherwise None."""
        return None

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the variance at unit dispersion."""
        raise NotImplementedError

    def compute_unit_deviance(self, outcome: np.ndarray, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def get_firth_adjustment(self, outcome: np.ndarray) -> tuple[float, float]:
        """Return what Firth's penalty adds to a row's outcome and to its weight, for each unit of leverage."""
        raise NotImplementedError

    def scale_to_response(self, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Return the expected response of a row with this exposure or number of trials, from the `mean` per unit."""
        return mean * size

    def compute_quantile(
        self,
        probability: float,
        linear: np.ndarray,
        linear_variance: np.ndarray,
        overdispersion: float,
        size: np.ndarray,
    ) -> np.ndarray:
        """Return a bound of a discrete family's prediction interval, per unit of the exposure or trials `size`."""
        raise NotImplementedError
