"""Least squares."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from olsreport.design.families.base import Family
from olsreport.design.links import Link
from olsreport.preprocessing.dataset import Dataset


@dataclass(frozen=True)
class Gaussian(Family):
    name = "normal"
    link = Link()
    statsmodels_names = ("Gaussian", "Identity")
    is_linear = True
    priority = -1

    @classmethod
    def match_target(cls, dataset: Dataset) -> Self:
        return cls()

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def compute_unit_deviance(self, outcome: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return (outcome - mean) ** 2
