"""Compares the coefficients, standard errors, p-values and R² with those of statsmodels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from olsreport.design.batches import Batch
from olsreport.design.design import Design
from olsreport.estimation.fixed_effects import FixedEffects
from olsreport.estimation.gls import SerialFit, stack_columns
from olsreport.estimation.in_sample import InSampleFit, fit_in_sample
from olsreport.estimation.irls import MIN_SLOPE
from olsreport.estimation.residuals import Estimate, get_hac_lag_count
from olsreport.inference.reference_process import ReferenceRequest, ReferenceRunner
from olsreport.inference.summary import compute_coefficient_array, compute_fit_statistics
from olsreport.results.fit import CrossCheck

# statsmodels holds the full matrix and computes its SVD. These sizes keep that under about a tenth of a second.
MAX_FULL_WORK, MAX_FULL_ELEMENTS, MAX_SAMPLE_WORK = 3e8, 1.5e6, 1e8
# The limit for a table that is already in memory, and the most residual degrees of freedom for a wide table's sample.
MAX_IN_MEMORY_WORK, WIDE_SAMPLE_DF = 3e9, 600
MAX_DENSE_ROWS = 1_000
MAX_COEFFICIENTS = 1_000  # the time is cubic in this count for any row count, so above it terms are sampled too
BASE_TOLERANCE, ITERATED_TOLERANCE, MAX_TOLERANCE = 1e-8, 1e-5, 1e-3
_EPSILON = float(np.finfo(float).eps)


class _Comparison(NamedTuple):
    full_estimate: Estimate
    compared_estimate: Estimate
    """`full_estimate`, or the same spec fitted to a sample."""
    request: ReferenceRequest
    iteration_tolerance: float = 0
    """The minimum tolerance, for an estimate that is computed by iteration."""


def start_cross_check(
    fits: Sequence[InSampleFit], mode: str, run_reference: ReferenceRunner
) -> Callable[[], CrossCheck]:
    """Submit `fits` to `run_reference`, and return a function that waits for the result with the worst agreement."""
    if mode == "off":
        return lambda: CrossCheck("skipped")
    comparisons = [_build_comparison(fit, mode) for fit in fits]
    serial_fits = [fits[-1].serial_fit] if fits[-1].is_serial else []
    serial_fits += [between_fit.serial_fit for between_fit in fits[-1].between_fits if between_fit.serial_fit]
    comparisons += [
        _build_gls_comparison(serial_fit, estimate)
        for serial_fit in serial_fits
        if (estimate := serial_fit.selected_estimate)
    ]
    for between_fit in fits[-1].between_fits:
        if (
            len(between_fit.column_indices)
            and len(between_fit.batch) * len(between_fit.column_indices) <= MAX_FULL_ELEMENTS
        ):
            covariance_type = "classical" if fits[0].spec.error_structure.covariance_type == "classical" else "hc3"
            fixed_effect_request = (
                _build_fixed_effect_request(between_fit.fixed_effects, between_fit.batch)
                if between_fit.fixed_effects
                else {}
            )
            request = _build_request(between_fit.estimate, between_fit.batch, covariance_type) | fixed_effect_request
            is_iterative = len(fixed_effect_request.get("fixed_effect_codes", ())) > 1
            comparisons.append(
                _Comparison(between_fit.estimate, between_fit.estimate, request, ITERATED_TOLERANCE * is_iterative)
            )
    await_results = run_reference([comparison.request for comparison in comparisons])

    def await_cross_check() -> CrossCheck:
        checks = [
            _compare_results(comparison, result)
            for comparison, result in zip(comparisons, await_results(), strict=True)
        ]
        worst = max(
            checks,
            key=lambda check: (
                check.status == "disagrees",
                (check.max_relative_difference or 0) / (check.tolerance or 1),
            ),
        )
        sample_sizes = [check.rows for check in checks if check.sampled]
        coefficient_count = min(filter(None, (check.coefficients for check in checks)), default=None)
        return replace(
            worst,
            rows=min(sample_sizes, default=checks[0].rows),
            sampled=bool(sample_sizes),
            coefficients=coefficient_count,
        )

    return await_cross_check


def _build_comparison(fit: InSampleFit, mode: str) -> _Comparison:
    dataset, spec, column_count = fit.dataset, fit.spec, len(fit.solution.beta)
    is_small = (dataset.is_in_memory and dataset.observation_count * column_count**2 <= MAX_IN_MEMORY_WORK) or (
        dataset.observation_count * column_count**2 <= MAX_FULL_WORK
        and dataset.observation_count * column_count <= MAX_FULL_ELEMENTS
    )
    if column_count > MAX_COEFFICIENTS and not is_small and mode != "full":
        spec = replace(spec, terms=spec.terms[:: 1 + column_count // MAX_COEFFICIENTS])
        column_count = len(Design(spec).regressors)
    sample_size = min(
        max(int(MAX_SAMPLE_WORK / column_count**2), column_count + min(3 * column_count, WIDE_SAMPLE_DF)),
        len(dataset.sample),
    )
    sampling_cluster = max(spec.fixed_effects, key=lambda grouping: grouping.group_count, default=None)
    compared_fit = None
    if not is_small and mode != "full":
        subsample = (
            dataset.subsample(sample_size, sampling_cluster)
            if sampling_cluster
            else dataset.replace_records(dataset.sample[:: len(dataset.sample) // sample_size])
        )
        compared_fit = fit_in_sample(subsample, spec, fit.solution.used_cholesky)
    elif not dataset.is_in_memory and (spec.frequency or not spec.family.is_linear):  # streamed IRLS stops early
        compared_fit = fit_in_sample(dataset.subsample(dataset.observation_count), spec)
    compared_fit = compared_fit if compared_fit and compared_fit.estimate.residual_summary.df >= 1 else fit
    batch = compared_fit.working_batches.gather_rows(lambda batch: np.ones(len(batch), bool))
    request = _build_request(compared_fit.estimate, batch, spec.error_structure.covariance_type)
    if fixed_effects := compared_fit.fixed_effects:
        request |= _build_fixed_effect_request(fixed_effects, batch)
    elif not spec.family.is_linear:
        request |= _build_glm_request(compared_fit, batch)
    is_iterative = not spec.family.is_linear or len(spec.fixed_effects) > 1
    # A close fit magnifies the convergence error relative to the residuals.
    norm_ratio = np.sqrt(compared_fit.solution.tss / compared_fit.solution.rss) if compared_fit.solution.rss else 1
    iteration_tolerance = min(ITERATED_TOLERANCE * is_iterative * max(norm_ratio / 1e3, 1), 0.1)
    return _Comparison(fit.estimate, compared_fit.estimate, request, iteration_tolerance)


def _build_gls_comparison(serial_fit: SerialFit, estimate: Estimate) -> _Comparison:
    """Up to `MAX_DENSE_ROWS`, the reference whitens the rows itself, from their dense covariance matrix."""
    solution, order = estimate.solution, serial_fit.serial_order
    request = _build_request(estimate, serial_fit.whitened_batch, "hc3") | {"fixed_effect_df": solution.fixed_effect_df}
    if len(order.row_indices) <= MAX_DENSE_ROWS:
        columns = stack_columns(serial_fit.solution, serial_fit.batch, order)
        error_arguments = {
            "time_deltas": order.time_deltas,
            "rho": serial_fit.ar_parameters.rho,
            "signal_fraction": serial_fit.ar_parameters.signal_variance_ratio,
        }
        error_arguments |= {
            "constant": columns[0] * serial_fit.solution.has_intercept,
            "has_unit_effects": order.unit_sqrt_weights is not None,
        }
        request |= {"x": columns[solution.kept_indices].T, "y": columns[-1], "ar_errors": error_arguments}
    return _Comparison(estimate, estimate, request, ITERATED_TOLERANCE)


def _build_glm_request(fit: InSampleFit, batch: Batch) -> ReferenceRequest:
    """Return the keys that make statsmodels iterate, or none if it can check only the last least-squares step.

    It has no Firth penalty, and it clips a mean near a bound in a way that moves the solution.
    """
    spec, linear = fit.spec, fit.linear_predictor.evaluate(batch.matrix, batch.values)
    slopes = spec.family.link.compute_derivative(spec.family.link.compute_mean(linear))
    if fit.is_penalized or slopes.min() < MIN_SLOPE * max(slopes.max(), 1):
        return {}
    return {
        "family": spec.family.statsmodels_names,
        "initial_linear_predictor": linear,
        "y": spec.get_outcome(batch.values),
        "weights": spec.get_weights(batch.values),
    }


def _build_fixed_effect_request(fixed_effects: FixedEffects, batch: Batch) -> ReferenceRequest:
    group_codes = [
        batch.values[grouping.key]
        for index, grouping in enumerate(fixed_effects.groupings)
        if fixed_effects.nesting.is_finest(index)
    ]
    return {
        "fixed_effect_codes": group_codes or [np.zeros(len(batch), int)],
        "fixed_effect_df": sum(fixed_effects.ranks),
    }


def _build_request(estimate: Estimate, batch: Batch, covariance_type: str) -> ReferenceRequest:
    return {
        "x": batch.matrix.to_dense()[estimate.solution.kept_indices].T,
        "y": batch.y,
        "weights": batch.weights,
        "has_intercept": estimate.solution.has_intercept,
        "covariance_type": covariance_type,
        "groups": None if batch.groups is None else np.unique(batch.groups, return_inverse=True)[1],
        "lag_count": get_hac_lag_count(estimate.residual_summary.group_count),
        "condition_number": estimate.solution.condition_number,
        "dispersion": estimate.solution.dispersion,
    }


@np.errstate(all="ignore")
def _compare_results(comparison: _Comparison, reference_result: dict[str, Any]) -> CrossCheck:
    full_estimate, estimate = comparison.full_estimate, comparison.compared_estimate
    fit_difference = float(
        np.max([_compute_fit_difference(estimate, reference_result), _compute_solution_error(full_estimate)])
    )
    difference = float(np.max([fit_difference, _compute_inference_difference(estimate, reference_result)]))
    fit_tolerance, tolerance = np.max(
        [_compute_tolerances(full_estimate), _compute_tolerances(estimate), [comparison.iteration_tolerance] * 2],
        axis=0,
    ).tolist()
    is_within_tolerance = fit_difference <= fit_tolerance and difference <= tolerance
    difference, tolerance = (
        (difference, tolerance) if fit_difference <= fit_tolerance else (fit_difference, fit_tolerance)
    )
    row_count, column_count = estimate.solution.observation_count, len(estimate.solution.beta)
    coefficient_count = column_count if column_count < len(full_estimate.solution.beta) else None
    is_sampled = row_count < full_estimate.solution.observation_count or bool(coefficient_count)
    return CrossCheck(
        "agrees" if is_within_tolerance else "disagrees",
        row_count,
        difference,
        tolerance,
        is_sampled,
        reference_result["version"],
        coefficient_count,
    )


def _compute_tolerances(estimate: Estimate) -> tuple[float, float]:
    """Return the tolerances for the coefficients of `estimate` and for their standard errors.

    Rounding error is magnified by the conditioning, by a close fit, and by dividing by one minus the leverage.
    """
    solution = estimate.solution
    norm_ratio = 1 if solution.is_perfect_fit else np.sqrt(solution.tss / solution.rss)
    conditioning = (
        solution.condition_number ** (2 if solution.used_cholesky else 1) + min(solution.condition_number, 1e3) ** 2
    )
    one_minus_leverage = (
        max(1 - estimate.residual_summary.max_leverage * solution.total_weight / solution.observation_count, 1e-9)
        if estimate.residual_summary.max_leverage < 1
        else 1
    )
    fit_tolerance = min(BASE_TOLERANCE + 1e3 * _EPSILON * conditioning * norm_ratio / one_minus_leverage, MAX_TOLERANCE)
    # In any program, cancellation leaves few correct digits in residuals twelve orders below the fitted terms.
    term_magnitude = (
        np.abs(solution.centered_coefficients)
        @ np.hypot(solution.stds, solution.means - solution.origin)[:-1]
        * np.sqrt(solution.total_weight)
    )
    rounding_error = (
        0 if solution.is_perfect_fit else 1e3 * _EPSILON * term_magnitude / np.sqrt(solution.rss) / one_minus_leverage
    )
    return fit_tolerance, max(fit_tolerance, min(rounding_error, 0.5))


def _compute_solution_error(estimate: Estimate) -> float:
    """Return the larger relative error: of X'e = 0 on all rows, or of the reported coefficients from those behind e."""
    solution = estimate.solution
    reported = solution.beta.copy()
    reported[0] += solution.origin[:-1] @ solution.beta - solution.origin[-1]
    scales = np.linalg.norm(solution.basis, axis=1) * np.sqrt(solution.tss)
    scales[0] += np.abs(solution.origin[:-1] * solution.beta).sum() + abs(solution.origin[-1])
    differences = (
        np.abs(reported - solution.centered_coefficients)[solution.kept_indices] / scales[solution.kept_indices]
    )
    return float(np.max([np.linalg.norm(estimate.residual_summary.gradient) / np.sqrt(solution.tss), *differences]))


def _compute_fit_difference(estimate: Estimate, reference_result: dict[str, Any]) -> float:
    beta, standard_errors = compute_coefficient_array(estimate, 0.05).T[:2]
    # A coefficient near zero is a difference, and is only as precise as its operands.
    scale = np.fmax(
        np.abs(beta),
        np.fmax(standard_errors, reference_result["magnitude"] * (1 if estimate.solution.is_perfect_fit else 1e-4)),
    )
    r_squared_difference = abs(compute_fit_statistics(estimate).r_squared - reference_result["r_squared"])
    return float(np.max([*(np.abs(beta - reference_result["estimate"]) / scale), r_squared_difference]))


def _compute_inference_difference(estimate: Estimate, reference_result: dict[str, Any]) -> float:
    if estimate.solution.is_perfect_fit:
        return 0
    table = compute_coefficient_array(estimate, 0.05).T
    standard_errors, p_values = table[[1, 6]], table[[3, 8]]
    # A robust standard error can be exactly zero, as for a cluster's dummy; then only rounding error would be compared.
    is_nonzero = standard_errors > 1e-4 * standard_errors[0]
    differences = np.array(
        [
            np.abs(standard_errors - reference_result["std_error"]) / standard_errors,
            np.abs(p_values - reference_result["p_value"]),
        ]
    )
    return float(differences[:, is_nonzero].max(initial=0))
