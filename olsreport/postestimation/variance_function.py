"""Test the residuals for heteroskedasticity, and model the error variance of a new row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from olsreport.estimation.in_sample import InSampleFit
from olsreport.estimation.residuals import LEVERAGE_ONE_THRESHOLD
from olsreport.preprocessing.row_selection import Values

MIN_VARIANCE_ROWS = 30
# Family-wise, over all candidates. A false positive costs little, since the fitted variance is then nearly constant.
HETEROSKEDASTICITY_ALPHA = 0.05
MIN_STD_RATIO = 1.3  # at this ratio of SDs, a classical 95% interval covers 92% of the high-variance rows
MAX_COVARIATES, MAX_SCREENED_COLUMNS, MAX_COVARIATE_LEVELS, MIN_LEVEL_ROWS = 3, 12, 30, 5
ROWS_PER_KNOT = 150
FITTED_KEY = -1  # the key of the fitted values among the column indices


@dataclass(frozen=True)
class VarianceCovariate:
    """A covariate of the log variance: piecewise linear between `knots`, or an indicator for each of `levels`."""

    index: int
    knots: np.ndarray
    levels: np.ndarray

    def compute_basis(self, values: np.ndarray) -> np.ndarray:
        if len(self.levels):
            return (values == self.levels[:, None]).astype(float)
        return np.array([np.interp(values, self.knots, knot_values) for knot_values in np.eye(len(self.knots))[1:]])


@dataclass(frozen=True)
class VarianceFunction:
    covariates: Sequence[VarianceCovariate]
    coefficients: np.ndarray
    covariance: np.ndarray
    p_value: float
    std_ratio: float
    """The ratio of the error SD in the highest-variance decile of the rows to that in the lowest."""

    def evaluate(self, values: Values, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's variance relative to the pooled variance, and that estimate's degrees of freedom."""
        basis = _build_basis(self.covariates, {**values, FITTED_KEY: fitted})
        return np.exp(self.coefficients @ basis), 1 / np.einsum("ij,ij->j", self.covariance @ basis, basis)


def _build_basis(covariates: Sequence[VarianceCovariate], values: Values) -> np.ndarray:
    return np.vstack(
        [
            np.ones(len(values[FITTED_KEY])),
            *(covariate.compute_basis(values[covariate.index]) for covariate in covariates),
        ]
    )


def _collect_variance_data(fit: InSampleFit) -> tuple[Values, np.ndarray] | None:
    """Return the candidate covariates' values and the squared standardized residuals, or None if not applicable."""
    statistics, sample = fit.sample_statistics, fit.working_batches.sample
    is_usable = statistics.leverage < LEVERAGE_ONE_THRESHOLD
    if fit.solution.is_perfect_fit or fit.spec.family.is_discrete or is_usable.sum() < MIN_VARIANCE_ROWS:
        return None
    absorbed_indices = {grouping.feature.index for grouping in fit.spec.fixed_effects if grouping.feature}
    indices = [column.index for column in [*fit.features, *filter(None, [fit.spec.weights, fit.spec.offset])]]
    values = {index: sample.values[index][is_usable] for index in indices if index not in absorbed_indices}
    return values | {FITTED_KEY: fit.sample_linear[is_usable]}, fit.standardized_residuals[is_usable] ** 2


def fit_variance_candidates(fit: InSampleFit) -> list[tuple[float, VarianceFunction]]:
    """Return the variance functions of at most one covariate, each with its Akaike weight.

    They are averaged when there are too few rows to select the covariates.
    """
    if not (variance_data := _collect_variance_data(fit)):
        return []
    values, squared_residuals = variance_data
    covariates = _build_candidates(fit, values, np.sqrt(squared_residuals), min_level_rows=2)
    covariates += [
        VarianceCovariate(covariate.index, covariate.knots[[0, -1]], covariate.levels)
        for covariate in covariates
        if len(covariate.knots) > 2
    ]
    variance_functions, aic_values = [], []
    for subset in ([], *([covariate] for covariate in covariates)):
        basis = _build_basis(subset, values)
        coefficients, covariance = _fit_gamma_regression(basis, squared_residuals)
        log_variances = coefficients @ basis
        variance_functions.append(VarianceFunction(subset, coefficients, covariance, np.nan, np.nan))
        aic_values.append(np.sum(log_variances + squared_residuals / np.exp(log_variances)) + 2 * len(basis))
    weights = np.exp((min(aic_values) - np.array(aic_values)) / 2)
    return [
        (weight, variance_function)
        for weight, variance_function in zip(weights / weights.sum(), variance_functions, strict=True)
        if weight > 0.01
    ]


def fit_variance_function(fit: InSampleFit) -> VarianceFunction | None:
    """Return the variance function, or None if the heteroskedasticity is insignificant or below `MIN_STD_RATIO`."""
    if not (variance_data := _collect_variance_data(fit)):
        return None
    values, squared_residuals = variance_data
    candidates = _build_candidates(fit, values, np.sqrt(squared_residuals))
    covariates: list[VarianceCovariate] = []
    variance_function, scaled_squares = None, squared_residuals
    while candidates and len(covariates) < MAX_COVARIATES:
        tests = [
            _run_glejser_test(candidate.compute_basis(values[candidate.index]), np.sqrt(scaled_squares))
            for candidate in candidates
        ]
        best_index = tests.index(min(tests))
        p_value = tests[best_index][0] * len(values)
        if p_value > HETEROSKEDASTICITY_ALPHA:
            break
        covariates.append(candidates.pop(best_index))
        basis = _build_basis(covariates, values)
        coefficients, covariance = _fit_gamma_regression(basis, squared_residuals)
        variances = np.exp(coefficients @ basis)
        low_variance, high_variance = np.quantile(variances, [0.05, 0.95])
        scaled_squares = squared_residuals / variances
        variance_function = VarianceFunction(
            tuple(covariates),
            coefficients,
            covariance,
            variance_function.p_value if variance_function else p_value,
            np.sqrt(high_variance / low_variance),
        )
    return variance_function if variance_function and variance_function.std_ratio >= MIN_STD_RATIO else None


def _build_candidates(
    fit: InSampleFit, values: Values, abs_residuals: np.ndarray, min_level_rows: int = MIN_LEVEL_ROWS
) -> list[VarianceCovariate]:
    categorical_indices = {column.index for column in fit.features if column.kind == "category"}
    indices = list(values)
    if len(indices) > MAX_SCREENED_COLUMNS:
        centered_residuals = abs_residuals - abs_residuals.mean()

        def compute_screening_score(index: int) -> float:
            centered_values = values[index] - values[index].mean()
            abs_deviations = np.abs(centered_values) - np.abs(centered_values).mean()
            return sum(
                (regressor @ centered_residuals) ** 2 / (regressor @ regressor or 1)
                for regressor in (centered_values, abs_deviations)
            )

        indices = sorted(
            indices, key=lambda index: -np.inf if index == FITTED_KEY else -compute_screening_score(index)
        )[:MAX_SCREENED_COLUMNS]
    covariates = []
    for index in indices:
        distinct, counts = np.unique(values[index], return_counts=True)
        if index in categorical_indices or len(distinct) == 2:
            frequent_indices = np.argsort(-counts, kind="stable")[1:MAX_COVARIATE_LEVELS]
            covariate = VarianceCovariate(
                index, np.empty(0), distinct[frequent_indices[counts[frequent_indices] >= min_level_rows]]
            )
        else:
            probabilities = np.linspace(0, 1, min(3 + len(abs_residuals) // ROWS_PER_KNOT, 9)).clip(
                0.5 / len(abs_residuals) ** 0.5 / 2, None
            )
            probabilities[-1] = 1 - probabilities[0]
            covariate = VarianceCovariate(index, np.unique(np.quantile(values[index], probabilities)), np.empty(0))
        if len(covariate.levels) or len(covariate.knots) > 1:
            covariates.append(covariate)
    return covariates


def _run_glejser_test(basis: np.ndarray, abs_residuals: np.ndarray) -> tuple[float, float]:
    """Return the p-value and the negated score statistic of Glejser's test.

    It uses `abs_residuals`, which are less sensitive to heavy tails than squared residuals.
    """
    basis, abs_residuals = basis - basis.mean(axis=1, keepdims=True), abs_residuals - abs_residuals.mean()
    cross_products = basis @ abs_residuals
    score = (
        len(abs_residuals)
        * cross_products
        @ np.linalg.lstsq(basis @ basis.T, cross_products)[0]
        / (abs_residuals @ abs_residuals or 1)
    )
    return float(special.chdtrc(len(basis), score)), -score


def _fit_gamma_regression(basis: np.ndarray, squared_residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and covariance of a log-link fit to `squared_residuals`, by damped Fisher scoring."""
    covariance = np.linalg.pinv(basis @ basis.T, hermitian=True)
    # A group that is fitted exactly would otherwise have a log variance of minus infinity.
    squared_residuals = squared_residuals + 1e-6
    coefficients = np.zeros(len(basis))
    for _ in range(100):
        step = covariance @ (basis @ (squared_residuals / np.exp(coefficients @ basis) - 1))
        step_size = np.abs(step @ basis).max()
        coefficients += step / max(step_size, 1)
        if step_size < 1e-3:
            break
    return coefficients, covariance
