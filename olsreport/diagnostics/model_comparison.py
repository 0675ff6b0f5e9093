"""Compare alternative formulas, fitted to the same rows as the baseline model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from olsreport.design.baseline import build_baseline_spec
from olsreport.diagnostics import thresholds
from olsreport.estimation.distributions import compute_null_space, compute_wald_p
from olsreport.estimation.in_sample import InSampleFit, require_fit
from olsreport.formatting import sanitize_text
from olsreport.inference.summary import compute_fit_statistics
from olsreport.results.comparisons import AlternativeModel, Comparison

MAX_LISTED_FEATURES = 8
_NESTING_TOLERANCE = 1e-7


def compare_models(baseline: InSampleFit) -> Comparison:
    dataset, names = baseline.dataset, [column.name for column in baseline.features]
    rhs = " + ".join(names) if len(names) <= MAX_LISTED_FEATURES else "."
    alternatives = [
        _summarize_alternative(
            baseline, "A", dataset.options.formula or f"{baseline.spec.response.name} ~ {rhs or 1}", baseline
        )
    ]
    for number, formula in enumerate(dataset.roles.alternative_formulas, 1):
        label = chr(ord("A") + number) if number < 26 else str(number + 1)
        alternatives.append(
            _summarize_alternative(
                baseline, label, formula.text, require_fit(dataset, build_baseline_spec(dataset, formula))
            )
        )
    comparable_models = [alternative for alternative in alternatives if alternative.comparable]
    max_error = min(alternative.loo_error for alternative in comparable_models) * (1 + thresholds.ERROR_TIE_TOLERANCE)
    tied_models = [
        alternative
        for alternative in comparable_models
        if alternative.loo_error <= max_error
        or _is_tied_with_best(alternative, comparable_models, dataset.options.alpha)
    ]
    return Comparison(
        alternatives,
        min(
            tied_models or comparable_models, key=lambda alternative: (alternative.coefficients, alternative.loo_error)
        ).label,
    )


def _is_tied_with_best(
    alternative: AlternativeModel, comparable_models: Sequence[AlternativeModel], alpha: float
) -> bool:
    """Return whether `alternative` and the best model are nested, and do not differ significantly at `alpha`."""
    best = min(comparable_models, key=lambda candidate: candidate.loo_error)
    tested = (
        best
        if alternative is comparable_models[0] and best.nesting == "larger"
        else alternative
        if best is comparable_models[0]
        else None
    )
    return tested is not None and tested.nesting is not None and max(tested.p_value, tested.robust_p_value) >= alpha


def _summarize_alternative(
    baseline: InSampleFit, label: str, formula_text: str, model: InSampleFit
) -> AlternativeModel:
    statistics, target = compute_fit_statistics(model.estimate, model.fixed_effects), model.spec.response.name
    is_comparable, coefficient_count = (
        target == baseline.spec.response.name,
        model.dataset.observation_count - model.solution.df,
    )
    alternative = AlternativeModel(
        label,
        sanitize_text(formula_text),
        target,
        is_comparable,
        coefficient_count,
        statistics.centered_r_squared,
        statistics.aic,
        statistics.loo_error,
    )
    small, large = sorted((baseline, model), key=lambda candidate: -candidate.solution.df)
    df_difference, solution = small.solution.df - large.solution.df, large.solution
    if not is_comparable or not df_difference or solution.is_perfect_fit or baseline.fixed_effects:
        return alternative
    small_basis, large_basis = (
        candidate.solution.compute_q_matrix(candidate.demeaned_batches.sample.matrix).T for candidate in (small, large)
    )
    coordinates = np.linalg.lstsq(large_basis, small_basis)[0]
    if np.linalg.norm(small_basis - large_basis @ coordinates) > _NESTING_TOLERANCE * np.linalg.norm(small_basis):
        return alternative
    added_directions, residuals = compute_null_space(coordinates.T), large.estimate.residual_summary
    f_statistic = max(small.solution.rss - solution.rss, 0) / df_difference / solution.variance
    return replace(
        alternative,
        nesting="larger" if large is model else "smaller",
        f_statistic=f_statistic,
        f_df=df_difference,
        p_value=float(special.fdtrc(df_difference, solution.df, f_statistic)),
        robust_p_value=compute_wald_p(
            solution.q_coefficients @ added_directions,
            added_directions.T @ residuals.meat @ added_directions,
            residuals.df,
        ),
    )
