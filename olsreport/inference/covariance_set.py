"""Tests and intervals for a model's coefficients, under the most conservative of several covariance estimators.

Choosing between classical and robust errors by a preliminary test would inflate the false positive rate, so every test
takes the largest p-value, and every interval the widest bounds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from olsreport.estimation.covariance import Covariance, Hypothesis, transform_contrasts
from olsreport.estimation.distributions import compute_null_space, compute_t_quantile
from olsreport.results.features import WaldTest
from olsreport.results.fit import Autocorrelation


@dataclass(frozen=True)
class Stratum:
    """The regressors that vary at one level: between rows, or only between the groups of an absorbed grouping."""

    key: str | None
    observation_count: int
    regressor_mask: np.ndarray
    """A mask of the design columns in this stratum."""
    ols_covariances: Sequence[Covariance]
    """The classical and robust covariances of ordinary least squares."""
    covariances: Sequence[Covariance]
    """The covariances that determine the reported p-values and intervals."""
    unit_leverage_directions: np.ndarray
    """The whitened directions that a single row determines."""
    autocorrelation: Autocorrelation | None = None
    cluster_names: Sequence[str] = ()


@dataclass(frozen=True)
class CovarianceSet:
    coefficients: np.ndarray
    """The model's coefficients. Each covariance has a separate estimate, which may differ."""
    strata: Sequence[Stratum]
    null_vectors: Mapping[int, np.ndarray]
    """The exact dependencies among the model's remaining regressors, by the index of the one dropped for each."""
    dropped_indices: frozenset[int]
    regressor_stds: np.ndarray
    """The standard deviation of each regressor."""
    is_perfect_fit: bool
    is_withheld: bool = False
    """Whether inference is withheld, because the residuals have serial correlation that cannot be modeled."""

    @property
    def autocorrelation(self) -> Autocorrelation | None:
        estimates = [stratum.autocorrelation for stratum in self.strata if stratum.autocorrelation]
        return next(
            (estimate for estimate in estimates if estimate.is_significant), estimates[0] if estimates else None
        )

    @property
    def mean_variance_inflation(self) -> float:
        """The factor by which autocorrelation multiplies the variance of a group's mean."""
        autocorrelation = self.strata[0].autocorrelation
        rho = float(np.clip(autocorrelation.correlation, 0, 0.95)) if autocorrelation else 0
        return (1 + rho) / (1 - rho)

    def get_stratum(self, column_indices: Sequence[int]) -> Stratum:
        return next(
            (stratum for stratum in self.strata if stratum.regressor_mask[column_indices].any()), self.strata[0]
        )

    def build_contrasts(self, column_indices: Sequence[int], constraints: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return contrasts, as rows, that span what the model loses without `column_indices`.

        They exclude `constraints`, and any direction that another feature's dropped regressor could replace.
        """
        null_vectors = [
            *constraints,
            *(null_vector for index, null_vector in self.null_vectors.items() if index not in column_indices),
        ]
        kept_indices = [index for index in column_indices if index not in self.dropped_indices]
        directions = np.array(
            [
                (null_vector * self.regressor_stds)[kept_indices] / np.abs(null_vector * self.regressor_stds).max()
                for null_vector in null_vectors
            ]
        )
        null_space = compute_null_space(directions.reshape(len(null_vectors), len(kept_indices)))
        contrasts = np.zeros((null_space.shape[1], len(self.regressor_stds)))
        contrasts[:, kept_indices] = null_space.T * self.regressor_stds[kept_indices]
        return contrasts

    def run_wald_test(
        self, column_indices: Sequence[int], robust_df: float = np.inf, constraints: Sequence[np.ndarray] = ()
    ) -> WaldTest:
        """Test that the coefficients at `column_indices` are zero. `robust_df` caps the robust degrees of freedom."""
        if self.is_perfect_fit:
            return WaldTest()
        indices_by_stratum = [
            (stratum, [index for index in column_indices if stratum.regressor_mask[index]]) for stratum in self.strata
        ]
        tests = [
            _test_stratum(stratum, self.build_contrasts(indices, constraints), np.inf if stratum.key else robust_df)
            for stratum, indices in indices_by_stratum
            if indices
        ]
        if not (tests := [test for test in tests if test.df]):
            return WaldTest()
        most_significant = min(tests, key=lambda test: np.nan_to_num(test.p_value, nan=2))
        p_value = np.nan if self.is_withheld else min(most_significant.p_value * len(tests), 1)
        return most_significant._replace(df=sum(test.df for test in tests), p_value=p_value)

    def is_estimable(self, contrasts: np.ndarray) -> np.ndarray:
        mask = np.ones(len(contrasts), bool)
        scales = np.abs(contrasts / self.regressor_stds).max(axis=1, initial=0)
        for null_vector in self.null_vectors.values():
            mask &= np.abs(contrasts @ null_vector) <= 1e-6 * scales * np.abs(null_vector * self.regressor_stds).max()
        return mask

    def compute_margins(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        """Return the lower and upper margins, shape (2, contrasts), that contain every covariance's interval."""
        squares = np.zeros((2, len(contrasts)))
        for stratum in self.strata:
            stratum_contrasts, margins = contrasts * stratum.regressor_mask, []
            for covariance in stratum.covariances if stratum_contrasts.any() else ():
                shift = stratum_contrasts @ (covariance.coefficients - self.coefficients)
                margin = compute_t_quantile(alpha, covariance.df) * covariance.compute_standard_errors(
                    stratum_contrasts
                )
                margins.append([margin - shift, margin + shift])
            squares += np.max(margins, axis=0) ** 2 if margins else 0
        return np.sqrt(squares) + (np.nan if self.is_perfect_fit or self.is_withheld else 0)

    def merge_into_baseline(self, baseline: CovarianceSet) -> CovarianceSet:
        """Return `baseline` with the covariances of this model added. This model is the baseline plus control terms."""
        column_count, baseline_stratum = len(baseline.regressor_stds), baseline.strata[0]

        def truncate_covariance(covariance: Covariance) -> Covariance:
            return replace(
                covariance, coefficients=covariance.coefficients[:column_count], basis=covariance.basis[:column_count]
            )

        strata = [
            replace(
                stratum,
                regressor_mask=stratum.regressor_mask[:column_count],
                ols_covariances=baseline_stratum.ols_covariances,
                unit_leverage_directions=baseline_stratum.unit_leverage_directions,
                covariances=[*baseline_stratum.ols_covariances, *map(truncate_covariance, stratum.covariances)],
            )
            for stratum in self.strata
        ]
        # Collinearity with the controls gets a negative key, as if the dropped regressor were outside the model.
        null_vectors = {
            index if index in baseline.null_vectors else -1 - index: null_vector[:column_count]
            for index, null_vector in self.null_vectors.items()
        }
        null_vectors = {
            index: null_vector
            for index, null_vector in null_vectors.items()
            if np.abs(null_vector * baseline.regressor_stds)[1:].max(initial=0) > 1e-6
        }
        return replace(baseline, strata=strata, null_vectors=null_vectors, is_withheld=self.is_withheld)


def _test_stratum(stratum: Stratum, contrasts: np.ndarray, robust_df: float) -> WaldTest:
    classical = stratum.ols_covariances[0]
    if len(stratum.unit_leverage_directions) and len(contrasts):
        span, r_factor = np.linalg.qr(transform_contrasts(contrasts, classical.basis).T)
        contrasts = (
            np.linalg.lstsq(r_factor, compute_null_space(stratum.unit_leverage_directions @ span))[0].T @ contrasts
        )
    if not len(contrasts):
        return WaldTest()
    covariances = {id(covariance): covariance for covariance in [*stratum.ols_covariances, *stratum.covariances]}
    bases = {id(covariance.basis): covariance.basis for covariance in covariances.values()}
    hypotheses = {key: Hypothesis.from_contrasts(contrasts, basis) for key, basis in bases.items()}
    p_values = {
        key: covariance.compute_p_value(hypotheses[id(covariance.basis)], robust_df)
        for key, covariance in covariances.items()
    }
    hypothesis = hypotheses[id(classical.basis)]
    sum_of_squares = float(np.sum((hypothesis.contrasts @ classical.coefficients[hypothesis.column_indices]) ** 2))
    reported_p_values = [
        p_values[id(covariance)]
        for covariance in stratum.covariances
        if covariance.kind != "shared" or p_values[id(covariance)] >= 0
    ]
    ols_p_values = [p_values[id(covariance)] for covariance in stratum.ols_covariances]
    f_statistic = sum_of_squares / len(contrasts) / float(classical.meat)
    return WaldTest(
        len(contrasts),
        sum_of_squares,
        f_statistic,
        ols_p_values[0],
        float(np.max(ols_p_values)),
        float(np.max(reported_p_values)),
    )
