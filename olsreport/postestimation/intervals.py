"""Compute prediction intervals for rows from the scale and skewness of the model's out-of-sample errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from olsreport.design.families.base import Family
from olsreport.design.links import Link
from olsreport.estimation.distributions import compute_t_quantile
from olsreport.estimation.in_sample import InSampleFit
from olsreport.estimation.residuals import LEVERAGE_ONE_THRESHOLD
from olsreport.postestimation.conformal import MIN_CONFORMAL_DF, compute_error_quantiles
from olsreport.postestimation.variance_function import VarianceFunction, fit_variance_candidates
from olsreport.preprocessing.row_selection import Values
from olsreport.preprocessing.semantics import is_binary_column, is_rating

# For averaging the interval widths of the candidate variance functions. The widest dominate, as in a mixture's tails.
POWER_MEAN_EXPONENT = 8


@dataclass(frozen=True)
class PredictionInterval:
    family: Family
    residual_scale: Link
    alpha: float
    variance: float
    df: int
    variance_functions: Sequence[tuple[float, VarianceFunction]]
    """(weight, variance function) pairs."""
    tail_factors: np.ndarray
    """The lower and upper error quantile, as multiples of the t quantile."""
    overdispersion: float
    """A discrete outcome's variance is the family's plus this times its square."""
    outcome_bounds: tuple[float, float]
    """The lowest and highest possible value of the target."""

    @classmethod
    def from_fit(cls, fit: InSampleFit, variance_function: VarianceFunction | None) -> PredictionInterval:
        spec, values, alpha = fit.spec, fit.working_batches.sample.values, fit.dataset.options.alpha
        is_usable, df = fit.sample_statistics.leverage < LEVERAGE_ONE_THRESHOLD, fit.solution.df
        error_df = min(df, int(is_usable.sum()))
        variance_functions = (
            fit_variance_candidates(fit)
            if error_df < MIN_CONFORMAL_DF
            else [(1.0, variance_function)]
            if variance_function
            else []
        )
        errors = fit.standardized_residuals / np.sqrt(
            variance_function.evaluate(values, fit.sample_linear)[0] if variance_function else 1
        )
        tail_factors = compute_error_quantiles(errors[is_usable], alpha, error_df or df) / compute_t_quantile(
            alpha, error_df or df
        )
        mean, size = (
            fit.link.compute_mean(fit.sample_linear),
            values[spec.denominator.index] if spec.denominator else 1,
        )
        variance = size * spec.family.compute_variance(mean)
        overdispersion = float(np.sum((size * (fit.outcome - mean)) ** 2 - variance) / np.sum(variance**2))
        return cls(
            spec.family,
            fit.residual_scale,
            alpha,
            fit.residual_variance,
            df,
            variance_functions,
            tail_factors,
            max(overdispersion, 0),
            get_outcome_bounds(fit),
        )

    def compute_relative_variance(self, values: Values, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's variance relative to the pooled variance, and a t quantile for that estimate's df."""
        if not self.variance_functions:
            return np.ones(len(linear)), np.full(len(linear), compute_t_quantile(self.alpha, self.df))
        scales, power_sums = np.zeros((2, len(linear)))
        total_weight = sum(weight for weight, _ in self.variance_functions)
        for weight, variance_function in self.variance_functions:
            scale, variance_df = variance_function.evaluate(values, linear)
            distinct_dfs, df_indices = np.unique(
                np.minimum(variance_df, self.df).clip(min=3).round(1), return_inverse=True
            )
            scales += weight / total_weight * scale
            power_sums += (
                weight
                / total_weight
                * (np.sqrt(scale) * compute_t_quantile(self.alpha, distinct_dfs)[df_indices]) ** POWER_MEAN_EXPONENT
            )
        return scales, power_sums ** (1 / POWER_MEAN_EXPONENT) / np.sqrt(scales)

    def compute_bounds(
        self,
        link: Link,
        linear: np.ndarray,
        linear_variance: np.ndarray,
        error_variance: np.ndarray,
        quantile: np.ndarray,
        size: np.ndarray,
    ) -> list[np.ndarray]:
        """Return the lower and upper prediction bounds.

        `error_variance` is each row's error variance on `residual_scale`, and `quantile` the corresponding t quantile.
        """
        if self.family.is_discrete:
            probabilities = (self.alpha / 2, 1 - self.alpha / 2)
            return [
                self.family.compute_quantile(p, linear, linear_variance, self.overdispersion, size)
                for p in probabilities
            ]
        scale, center = self.residual_scale, linear
        if not self.family.is_linear:
            mean = link.compute_mean(linear)
            center, linear_variance = (
                scale.transform(mean),
                linear_variance * (link.compute_derivative(mean) / scale.compute_derivative(mean)) ** 2,
            )
        return [
            scale.inverse(center + tail_factor * quantile * np.sqrt(linear_variance + error_variance))
            for tail_factor in self.tail_factors
        ]

    def compute_response_variance(self, mean: np.ndarray, error_variance: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Return each row's variance about `mean`, in the outcome's unit."""
        if not self.family.is_discrete:
            return self.residual_scale.get_response_variance(mean, error_variance)
        variance = self.family.compute_variance(mean)
        return variance / size + self.overdispersion * variance**2


def get_outcome_bounds(fit: InSampleFit) -> tuple[float, float]:
    response = fit.spec.response
    column, (low, high) = response.column, fit.dataset.row_selection.value_ranges[response.column.index]
    if response.formula_term:
        return -np.inf, np.inf
    if fit.spec.denominator:
        return 0, 1 if fit.spec.trials else np.inf
    if column.levels.scores:
        return float(np.nanmin(column.levels.scores)), float(np.nanmax(column.levels.scores))
    if is_binary_column(column) or (is_rating(column) and high in (5, 7, 10)):
        return min(low, 1), high
    return 0 if low >= 0 else -np.inf, 100 if column.unit == "%" and low >= 0 and 80 < high <= 100 else np.inf
