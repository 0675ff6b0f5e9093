"""Compute the leave-one-out error without each feature, and find the features that can be dropped together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from olsreport.diagnostics import thresholds
from olsreport.diagnostics.verdicts import FeatureTester
from olsreport.estimation.covariance import WIDE_DESIGN_THRESHOLD, transform_contrasts
from olsreport.estimation.in_sample import InSampleFit

BATCH_SIZE, MAX_WIDE_RESTARTS = 128, 4  # features removed per matrix product; restarts on a wide design


@dataclass(frozen=True)
class AblationResult:
    loo_errors_without: Mapping[int, float]
    unneeded_indices: frozenset[int]
    reduced_error: float
    """The leave-one-out error without all of `unneeded_indices`."""


@dataclass(frozen=True)
class _FitState:
    """The sample's residuals and leverages under a reduced model, or a change in them."""

    residual: np.ndarray
    leverage: np.ndarray
    rss_increase: float
    """Over all the rows, not only the sample."""

    def __add__(self, change: _FitState) -> _FitState:
        return _FitState(
            self.residual + change.residual, self.leverage + change.leverage, self.rss_increase + change.rss_increase
        )


def run_ablation(tester: FeatureTester) -> AblationResult:
    """Return the leave-one-out errors of the model of `tester` without each feature, and its unneeded features.

    Removing a feature changes the sample's residuals and leverages along that feature's orthonormalized directions.
    """
    model, covariance_set, test_results = tester.fit, tester.inference.covariance_set, tester.test_results
    solution, sample, row_statistics = model.solution, model.demeaned_batches.sample, model.sample_statistics
    if solution.is_perfect_fit or not test_results:
        return AblationResult(dict.fromkeys(test_results, np.nan), frozenset(), model.loo_error)
    regressor_mask = covariance_set.strata[0].regressor_mask
    # On a wide design the products below dominate the run time, and float32 suffices to compare errors.
    q_matrix = (
        model.q_matrix.astype(np.float32) if len(solution.kept_indices) > WIDE_DESIGN_THRESHOLD else model.q_matrix
    )
    weights = 1 if sample.weights is None else sample.weights

    def compute_span(index: int) -> np.ndarray:
        contrasts = covariance_set.build_contrasts(
            [column_index for column_index in model.design.get_column_indices([index]) if regressor_mask[column_index]]
        )
        return np.linalg.qr(transform_contrasts(contrasts, solution.basis).T)[0].T

    def iter_removals(spans: Sequence[np.ndarray]) -> Iterator[_FitState]:
        """Yield the change from removing each of `spans`, whose rows must be orthonormal."""
        for start in range(0, len(spans), BATCH_SIZE):
            batch = spans[start : start + BATCH_SIZE]
            offsets = np.cumsum([len(span) for span in batch])[:-1]
            for span, projected in zip(
                batch, np.split(np.vstack(batch, dtype=q_matrix.dtype) @ q_matrix, offsets), strict=True
            ):
                coefficients = span @ solution.q_coefficients
                yield _FitState(
                    coefficients @ projected,
                    -np.einsum("ij,ij->j", projected, projected) * weights,
                    float(coefficients @ coefficients),
                )

    full_state = _FitState(row_statistics.residual, row_statistics.leverage, 0)
    spans = {index: compute_span(index) for index in test_results}
    loo_errors = {
        index: _compute_loo_error(model, full_state + change)
        for index, change in zip(spans, iter_removals([*spans.values()]), strict=True)
    }
    absorbed_indices = {grouping.feature.index for grouping in model.spec.fixed_effects if grouping.feature}
    loo_errors |= {
        index: model.loo_error * np.sqrt(1 + test_results[index].test.sum_of_squares / solution.rss)
        for index in absorbed_indices
    }
    max_error = model.loo_error * (1 + max(thresholds.LOO_ERROR_TOLERANCE, 1 / model.dataset.observation_count))
    removable = [index for index in sorted(loo_errors, key=loo_errors.__getitem__) if loo_errors[index] <= max_error]
    remaining = [index for index in removable if test_results[index].verdict not in ("matters", "untestable")]
    unneeded, state, reduced_error = list[int](), full_state, model.loo_error
    # Features are removed by ascending error. After one proves needed, the remaining ones are retried with it kept.
    for _ in range(MAX_WIDE_RESTARTS if len(q_matrix) > WIDE_DESIGN_THRESHOLD else len(remaining)):
        ordered_spans = [spans[index] for index in [*unneeded, *remaining]]
        if not remaining:
            break
        stacked = qr(
            np.vstack(ordered_spans, dtype=q_matrix.dtype).T, overwrite_a=True, mode="economic", check_finite=False
        )[0]
        incremental_spans = np.split(stacked.T, np.cumsum([len(span) for span in ordered_spans])[:-1])
        for change in iter_removals(incremental_spans[len(unneeded) :]):
            index = remaining.pop(0)
            if (error := _compute_loo_error(model, state + change)) > max_error:
                break
            unneeded.append(index)
            state, reduced_error = state + change, error
    return AblationResult(loo_errors, frozenset(unneeded), reduced_error)


def _compute_loo_error(model: InSampleFit, state: _FitState) -> float:
    """Return the leave-one-out error of `model` in `state`.

    On a large table the RSS is exact, and the sample supplies only the ratio of leave-one-out to in-sample error.
    """
    loo_error = model.compute_mean_error(model.compute_loo_errors(state.residual, state.leverage))
    if model.dataset.is_in_memory or model.link.kind != "identity":
        return loo_error
    in_sample_ratio = model.compute_mean_error(state.residual) / model.compute_mean_error(
        model.sample_statistics.residual
    )
    return float(
        model.loo_error
        * np.sqrt(1 + state.rss_increase / model.solution.rss)
        * loo_error
        / model.compute_mean_error(model.sample_loo_errors)
        / in_sample_ratio
    )
