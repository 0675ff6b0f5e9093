"""The coefficient table and the fit statistics, as R, Excel and statsmodels print them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from olsreport.estimation.distributions import compute_t_quantile, compute_two_sided_p
from olsreport.estimation.fixed_effects import FixedEffects
from olsreport.estimation.gls import SerialFit
from olsreport.estimation.residuals import Estimate
from olsreport.results.fit import Coefficient, Statistics


def compute_coefficient_array(estimate: Estimate, alpha: float) -> np.ndarray:
    """Return one row per kept design column, with the numeric fields of `Coefficient` in order."""
    solution = estimate.solution
    beta = solution.beta[solution.kept_indices]
    columns = [beta]
    for standard_error, df in estimate.standard_errors:
        standard_error = np.full_like(standard_error, np.nan) if solution.is_perfect_fit else standard_error
        margin = compute_t_quantile(alpha, df) * standard_error
        columns += [
            standard_error,
            beta / standard_error,
            compute_two_sided_p(beta / standard_error, df),
            beta - margin,
            beta + margin,
        ]
    standardized = np.where(
        solution.kept_indices > 0, beta * solution.stds[solution.kept_indices] / solution.stds[-1], np.nan
    )
    return np.column_stack([*columns, standardized])


def tabulate_coefficients(estimate: Estimate, names: Sequence[str], alpha: float) -> list[Coefficient]:
    table = compute_coefficient_array(estimate, alpha).tolist()
    return [Coefficient(names[index], *row) for index, row in zip(estimate.solution.kept_indices, table, strict=True)]


def tabulate_gls(serial_fit: SerialFit, estimate: Estimate, names: Sequence[str], alpha: float) -> list[Coefficient]:
    """Return the table of a GLS `estimate`. Its intercept only centers the fit, and has no standard error."""
    solution, table = serial_fit.solution, tabulate_coefficients(estimate, names, alpha)
    scales = solution.stds[estimate.solution.kept_indices] / solution.stds[-1]
    table = [replace(row, standardized=row.estimate * scale) for row, scale in zip(table, scales.tolist(), strict=True)]
    intercept = float(solution.means[-1] - solution.means[1:-1] @ estimate.solution.beta[1:])
    return [Coefficient(names[0], intercept, *[np.nan] * 11), *table] if solution.has_intercept else table


def compute_fit_statistics(estimate: Estimate, fixed_effects: FixedEffects | None = None) -> Statistics:
    """Return the fit statistics of `estimate`. `fixed_effects` count as if they were dummy coefficients."""
    solution, residual_summary = estimate.solution, estimate.residual_summary
    row_count, rank = solution.observation_count, len(solution.kept_indices) + solution.fixed_effect_df
    df_model = rank - solution.has_intercept
    ss_fixed_effects = float(fixed_effects.explained_gram[-1, -1]) if fixed_effects else 0
    ss_model = float(np.sum(solution.q_coefficients[int(solution.has_intercept) :] ** 2)) + ss_fixed_effects
    ss_centered = solution.scatter[-1, -1] + ss_fixed_effects
    ss_total = ss_model + solution.rss
    rss_or_nan = np.nan if solution.is_perfect_fit else solution.rss
    f_statistic = float(ss_model / np.float64(df_model) / (rss_or_nan / solution.df))
    log_likelihood = float(
        -row_count / 2 * (np.log(2 * np.pi * rss_or_nan / row_count) + 1) + residual_summary.log_weight_sum / 2
    )
    return Statistics(
        r_squared=ss_model / ss_total,
        centered_r_squared=float(1 - solution.rss / ss_centered),
        adj_r_squared=1 - solution.variance / (ss_total / (row_count - solution.has_intercept)),
        predicted_r_squared=1 - residual_summary.press / ss_total,
        residual_std_error=float(np.sqrt(solution.variance)),
        loo_error=float(np.sqrt(residual_summary.press / solution.total_weight)),
        target_mean=float((fixed_effects or solution).means[-1]),
        target_sd=float(np.sqrt(ss_centered / solution.total_weight * row_count / (row_count - 1))),
        f_statistic=f_statistic,
        f_p_value=float(special.fdtrc(df_model, solution.df, f_statistic)),
        df_model=df_model,
        df_residual=solution.df,
        ss_model=ss_model,
        ss_residual=solution.rss,
        ss_total=ss_total,
        log_likelihood=log_likelihood,
        aic=2 * rank - 2 * log_likelihood,
        bic=float(np.log(row_count)) * rank - 2 * log_likelihood,
        condition_number=solution.condition_number,
    )
