"""Flag outlying and influential rows, including those that mask each other."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeGuard

import numpy as np
from scipy import special

from olsreport.design.batches import Batch
from olsreport.diagnostics import thresholds
from olsreport.estimation.distributions import compute_two_sided_p
from olsreport.estimation.in_sample import InSampleFit, fit_in_sample
from olsreport.estimation.influence import MASKED_OUTLIER_ALPHA, OUTLIER_ALPHA, compute_cook_cutoff, flag_rows
from olsreport.estimation.residuals import MAX_EXTREME_ROWS, compute_loo_residuals, compute_row_statistics
from olsreport.postestimation.variance_function import VarianceFunction
from olsreport.preprocessing.dataset import Records
from olsreport.results.plot_data import RowStatistics
from olsreport.selection.selector import SearchResult

MAX_UNEXPLAINED_OUTLIERS = 3  # more are tested again against the variance function


@dataclass(frozen=True)
class ExtremeRows:
    """Classifies the rows of a fit that have the largest residuals, influence or leverage."""

    fit: InSampleFit
    variance_function: VarianceFunction | None
    search: SearchResult | str
    _refits: dict[tuple[int, ...], InSampleFit | None] = field(default_factory=dict)

    @property
    def batch(self) -> Batch:
        return self.fit.estimate.residual_summary.extreme_batch

    @cached_property
    def row_statistics(self) -> RowStatistics:
        return compute_row_statistics(self.fit.solution, self.batch)

    @cached_property
    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The masks of the outliers and of the influential rows in `batch`."""
        fit, batch, search = self.fit, self.batch, self.search
        is_outlier, is_influential = flag_rows(fit.solution, batch)
        if fit.spec.family.is_discrete:
            return np.zeros_like(is_outlier), is_influential & ~is_outlier
        if not fit.spec.family.is_linear:
            return self._flag_log_errors(), self.row_statistics.cooks_distance > compute_cook_cutoff(fit.solution)
        if self.variance_function and is_outlier.sum() > MAX_UNEXPLAINED_OUTLIERS:
            is_outlier &= flag_rows(fit.solution, batch, self._compute_relative_variances(self.variance_function))[0]
        # A row that the best model of the search fits indicates misspecification, not an outlier.
        if (
            isinstance(search, SearchResult)
            and not search.is_applied
            and search.best_fit is not search.linear_fit
            and not search.best_fit.fixed_effects
        ):
            still_outlying, still_influential = ExtremeRows.flag_with_fit(search.best_fit, batch)
            is_still_flagged = still_outlying | still_influential
            return is_outlier & is_still_flagged, is_influential & is_still_flagged
        return is_outlier, is_influential

    @staticmethod
    def flag_with_fit(fit: InSampleFit, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks of the rows of `batch` under another `fit`."""
        if fit.solution.is_perfect_fit:
            return np.zeros(len(batch), bool), np.zeros(len(batch), bool)
        if fit.spec.family.is_linear:
            return flag_rows(fit.solution, fit.design.build_batch(Records(batch.row_ids, batch.indices, batch.values)))
        ratios = fit.spec.get_outcome(batch.values) / fit.model.predict(batch.values)
        return _test_log_errors(fit, np.log(ratios)), np.zeros(len(batch), bool)

    def _compute_relative_variances(self, variance: VarianceFunction) -> np.ndarray:
        """Return the variances of the rows of `batch`, capped because outliers inflate the tail of `variance`."""
        fit, values = self.fit, self.batch.values
        cap = np.quantile(variance.evaluate(fit.working_batches.sample.values, fit.sample_linear)[0], 0.95)
        return variance.evaluate(values, fit.model.predict_linear(values))[0].clip(max=cap)

    def _flag_log_errors(self) -> np.ndarray:
        """Return the outlier mask under a log link, where Pearson residuals would flag every large outcome."""
        fit, stats, values = self.fit, self.row_statistics, self.batch.values
        linear = (
            fit.model.predict_linear(values) + stats.residual - compute_loo_residuals(stats.residual, stats.leverage)
        )
        errors = np.log(fit.spec.get_outcome(values)) - linear
        is_outlier = _test_log_errors(fit, errors * np.sqrt(1 - stats.leverage))
        if self.variance_function and is_outlier.sum() > MAX_UNEXPLAINED_OUTLIERS and fit.residual_scale.kind == "log":
            is_outlier &= _test_log_errors(
                fit, errors / np.sqrt(self._compute_relative_variances(self.variance_function))
            )
        return is_outlier

    def rank_rows(self, mask: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the indices that `mask` selects, by descending `scores`."""
        return np.flatnonzero(mask)[np.argsort(-scores[mask], kind="stable")][:MAX_EXTREME_ROWS]

    @cached_property
    def outlier_indices(self) -> np.ndarray:
        if self.fit.solution.is_perfect_fit or self.fit.solution.df < 2:
            return np.empty(0, int)
        return self.rank_rows(self.masks[0], np.abs(self.row_statistics.studentized))

    def get_rss_fraction(self, indices: np.ndarray) -> float:
        return float(
            np.sum(self.batch.apply_sqrt_weights(self.row_statistics.residual)[indices] ** 2) / self.fit.solution.rss
        )

    def needs_refit(self, indices: np.ndarray) -> bool:
        """Return whether the rows at `indices` justify a refit without them.

        `MAX_EXTREME_ROWS` outliers are a heavy tail, and a refit without them would understate the error.
        """
        influence = max(self.get_rss_fraction(indices), self.row_statistics.cooks_distance[indices].sum())
        return 0 < len(indices) < MAX_EXTREME_ROWS and (
            self.fit.dataset.is_in_memory or influence > thresholds.MIN_REFIT_INFLUENCE
        )

    def refit_without(self, indices: np.ndarray) -> InSampleFit | None:
        row_ids = tuple(self.batch.row_ids[indices].tolist())
        if row_ids not in self._refits:
            dataset = self.fit.dataset.filter_rows(lambda records: ~np.isin(records.row_ids, row_ids))
            self._refits[row_ids] = fit_in_sample(dataset, self.fit.spec, start=self.fit.linear_predictor)
        return self._refits[row_ids]


def _test_log_errors(fit: InSampleFit, log_errors: np.ndarray) -> np.ndarray:
    """Return which of `log_errors` are outliers among those of the sample's positive outcomes, after Bonferroni."""
    reference = np.log(fit.outcome) - fit.sample_linear
    if (
        df := len(reference := reference[np.isfinite(reference)])
        - len(fit.solution.kept_indices)
        - fit.solution.fixed_effect_df
        - 1
    ) < 2:
        return np.zeros(len(log_errors), bool)
    squares, total_ss = np.nan_to_num(log_errors - reference.mean(), neginf=0) ** 2, np.var(reference) * len(reference)
    studentized = np.sqrt(squares * df / np.maximum(total_ss - squares * fit.dataset.is_in_memory, total_ss / 20))
    is_outlier = compute_two_sided_p(studentized, df) * fit.solution.observation_count < OUTLIER_ALPHA
    # Several outliers inflate the variance and mask each other, but not the median absolute deviation.
    median = np.median(reference)
    robust_sd = np.median(np.abs(reference - median)) / special.ndtri(0.75) * np.sqrt(len(reference) / df)
    robust_scores = np.nan_to_num(log_errors - median, neginf=0) / (robust_sd or np.inf)
    return is_outlier | (compute_two_sided_p(robust_scores, df) * fit.solution.observation_count < MASKED_OUTLIER_ALPHA)


def is_testable(fit: InSampleFit | None) -> TypeGuard[InSampleFit]:
    return bool(fit and np.ptp(fit.outcome) and not fit.solution.is_perfect_fit and fit.solution.tss)
