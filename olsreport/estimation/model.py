"""The fitted model: a spec and its estimates, with no rows."""

from dataclasses import dataclass

import numpy as np

from olsreport.design.design import Design
from olsreport.design.error_structure import IID_ERRORS, AR1Parameters
from olsreport.design.links import Link
from olsreport.design.spec import ModelSpec
from olsreport.estimation.fixed_effects import FixedEffects
from olsreport.estimation.linear_predictor import LinearPredictor
from olsreport.estimation.solution import Solution
from olsreport.preprocessing.row_selection import Values


@dataclass(frozen=True)
class FittedModel:
    design: Design
    link: Link
    """The spec's link, with the smearing factor of a transformed response."""
    linear_predictor: LinearPredictor
    """The coefficients and fixed effects behind every effect and prediction."""
    solution: Solution
    """The factor of X'WX, from which every covariance and leverage is computed."""
    fixed_effects: FixedEffects | None
    error_variance: float
    """The variance of the errors, or of their innovations if they are autocorrelated."""
    ar_parameters: AR1Parameters = IID_ERRORS

    @property
    def spec(self) -> ModelSpec:
        return self.design.spec

    def predict_linear(self, values: Values) -> np.ndarray:
        return self.linear_predictor.evaluate(self.design.build_matrix(values), values)

    def predict(self, values: Values) -> np.ndarray:
        """Return the mean outcome of each row of `values`."""
        return self.link.compute_mean(self.predict_linear(values))
