"""Coefficients and fixed effects, as a function of a row's regressors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from olsreport.design.matrix import DesignMatrix
from olsreport.estimation.fixed_effects import FixedEffects
from olsreport.estimation.solution import Solution
from olsreport.preprocessing.row_selection import Values


@dataclass(frozen=True)
class LinearPredictor:
    center: np.ndarray
    coefficients: np.ndarray
    constant: float
    fixed_effects: Mapping[str, np.ndarray]
    """The effects of each absorbed grouping, by its key. The last is zero, for an unseen group."""

    @classmethod
    def from_solution(
        cls, solution: Solution, fixed_effects: FixedEffects | None, coefficients: np.ndarray
    ) -> LinearPredictor:
        if not fixed_effects:
            return cls(solution.origin, coefficients, solution.origin[-1], {})
        pairs = zip(fixed_effects.groupings, fixed_effects.effects, strict=True)
        effects_by_key = {grouping.key: effects[-1] - coefficients @ effects[:-1] for grouping, effects in pairs}
        constant = fixed_effects.means[-1] + solution.origin[-1] - solution.origin[:-1] @ coefficients
        # A matrix never shifts its coded columns, so the means are subtracted from the constant.
        return cls(
            np.zeros_like(fixed_effects.means),
            coefficients,
            constant - fixed_effects.means[:-1] @ coefficients,
            effects_by_key,
        )

    def interpolate(self, other: LinearPredictor, fraction: float) -> LinearPredictor:
        """Return the predictor that lies `fraction` of the way from this one to `other`."""
        constant = self.constant + (other.center - self.center)[:-1] @ self.coefficients
        return LinearPredictor(
            other.center,
            self.coefficients + fraction * (other.coefficients - self.coefficients),
            constant + fraction * (other.constant - constant),
            {
                key: effects + fraction * (other.fixed_effects[key] - effects)
                for key, effects in self.fixed_effects.items()
            },
        )

    def evaluate(self, matrix: DesignMatrix, values: Values) -> np.ndarray:
        linear = matrix.subtract_center(self.center).matvec(self.coefficients) + self.constant
        return sum((effects[values[key]] for key, effects in self.fixed_effects.items()), linear)


def predict_stacked(predictors: Sequence[LinearPredictor], matrix: DesignMatrix, values: Values) -> np.ndarray:
    """Return an array of shape (predictors, rows). All `predictors` must have the same center."""
    coefficients = np.array([predictor.coefficients for predictor in predictors])
    linear = coefficients @ matrix.subtract_center(predictors[0].center).to_dense()
    linear += np.array([[predictor.constant] for predictor in predictors])
    for key in predictors[0].fixed_effects:
        linear += np.array([predictor.fixed_effects[key] for predictor in predictors])[:, values[key]]
    return linear
