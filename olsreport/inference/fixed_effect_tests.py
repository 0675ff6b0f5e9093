"""Tests whether the fixed effects of a grouping differ."""

import numpy as np
from scipy import special

from olsreport.estimation.fixed_effects import FixedEffects
from olsreport.inference.dependence import InferenceResult
from olsreport.preprocessing.grouping import Grouping
from olsreport.results.features import WaldTest


def run_fixed_effect_test(inference: InferenceResult, grouping: Grouping) -> WaldTest:
    fixed_effects = inference.fit.fixed_effects
    assert fixed_effects
    grouping_index = list(fixed_effects.groupings).index(grouping)
    if inference.fit.solution.is_perfect_fit:
        return WaldTest()
    children = fixed_effects.nesting.get_children(grouping_index)
    test = (
        _run_nested_anova(inference, fixed_effects, grouping_index, children[0])
        if children
        else _run_f_test(inference, fixed_effects, grouping_index)
    )
    return test._replace(p_value=np.nan) if inference.covariance_set.is_withheld else test


def _run_f_test(inference: InferenceResult, fixed_effects: FixedEffects, grouping_index: int) -> WaldTest:
    """Return the F test of `grouping_index`, from the cross-products that its fixed effects explain."""
    solution = inference.fit.solution
    gram = (solution.scatter + fixed_effects.explained_gram - fixed_effects.compute_explained_without(grouping_index))[
        1:, 1:
    ]
    norms = np.sqrt(fixed_effects.sums_of_squares[1:].clip(min=1e-300))
    gram = gram / norms / norms[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(gram[:-1, :-1])
    explained_squares = (gram[-1, :-1] @ eigenvectors[:, eigenvalues > 1e-9]) ** 2 / eigenvalues[eigenvalues > 1e-9]
    sum_of_squares = max(float(gram[-1, -1] - explained_squares.sum()) * norms[-1] ** 2 - solution.rss, 0)
    if (df := fixed_effects.ranks[grouping_index] - (len(explained_squares) - len(solution.kept_indices) + 1)) < 1:
        return WaldTest()
    f_statistic = sum_of_squares / df / solution.variance
    classical_p, p_value = special.fdtrc(
        df, solution.df, f_statistic / np.array([1, inference.covariance_set.mean_variance_inflation])
    ).tolist()
    return WaldTest(df, sum_of_squares, f_statistic, classical_p, classical_p, p_value)


def _run_nested_anova(
    inference: InferenceResult, fixed_effects: FixedEffects, grouping_index: int, child_index: int
) -> WaldTest:
    """Return the nested ANOVA of `grouping_index`, whose error term is the variation among its child groups."""
    slope_counts = {
        between_fit.grouping: len(between_fit.estimate.solution.kept_indices) - 1
        for between_fit in inference.fit.between_fits
    }
    df, child_df = (
        fixed_effects.ranks[index] - slope_counts.get(fixed_effects.groupings[index], 0)
        for index in (grouping_index, child_index)
    )
    if min(df, child_df) < 1:
        return WaldTest()
    effects, child_effects = (
        inference.fit.model.linear_predictor.fixed_effects[fixed_effects.groupings[index].key][:-1]
        for index in (grouping_index, child_index)
    )
    is_observed = fixed_effects.group_weights[grouping_index] > 0
    child_weights = fixed_effects.group_weights[child_index]
    effects = effects[is_observed]
    weights = fixed_effects.group_weights[grouping_index][is_observed]
    error_variance = inference.fit.solution.variance
    squared_weights = np.bincount(
        fixed_effects.nesting.parents[child_index][grouping_index], child_weights**2, len(is_observed)
    )[is_observed]
    excess_variance = child_weights @ child_effects**2 / child_df - error_variance
    child_variance = (
        max(excess_variance, 0) * fixed_effects.ranks[child_index] / np.sum(weights - squared_weights / weights)
    )
    precisions = 1 / (child_variance * squared_weights / weights**2 + error_variance / weights)
    f_statistic = float(precisions @ (effects - np.average(effects, weights=precisions)) ** 2 / df)
    p_value = float(special.fdtrc(df, child_df, f_statistic))
    return WaldTest(df, float(weights @ effects**2), f_statistic, p_value, p_value, p_value)
