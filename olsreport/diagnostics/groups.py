"""Fit the model within each group, and test whether the effects differ between groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from olsreport.diagnostics import thresholds
from olsreport.diagnostics.verdicts import FeatureTester
from olsreport.estimation.distributions import adjust_holm, compute_t_quantile
from olsreport.estimation.in_sample import InSampleFit, fit_in_sample
from olsreport.inference.summary import compute_fit_statistics
from olsreport.io.table import Column
from olsreport.postestimation.feature_values import count_levels
from olsreport.postestimation.level_means import find_fixed_effect_grouping
from olsreport.postestimation.predictor import Predictor
from olsreport.results.comparisons import Difference, Group, Groups
from olsreport.results.features import Feature

MAX_COMPARED_LEVELS = 8


def compare_groups(tester: FeatureTester, group_column: Column, features: Sequence[Feature]) -> Groups:
    level_counts = tester.fit.dataset.row_selection.level_counts[group_column.index]
    features = [
        feature
        for feature in features
        if feature.column.index != group_column.index
        and feature.column in tester.fit.features
        and not find_fixed_effect_grouping(tester.predictor, feature.column)
    ]
    groups, too_small, predictors = [], {}, []
    for code in np.flatnonzero(level_counts).tolist():
        if not (model := _fit_group(tester.fit, group_column, code)):
            too_small[group_column.levels.names[code]] = int(level_counts[code])
            continue
        group_tester, effects, verdicts = tester.replace_fit(model), {}, {}
        for feature in features:
            is_in_model = feature.column in model.features
            verdicts[feature.name] = (
                group_tester.test_results[feature.column.index].verdict if is_in_model else "untestable"
            )
            if (
                is_in_model
                and group_tester.predictor.is_estimable(
                    averages := group_tester.predictor.average_over_grid(
                        feature.column, np.array(feature.effect.values)
                    )
                ).all()
            ):
                [contrast] = group_tester.predictor.compute_contrasts(averages, [0], [1])
                effects[feature.name] = contrast.amount, contrast.low, contrast.high
        r_squared = compute_fit_statistics(model.estimate, model.fixed_effects).r_squared
        groups.append(
            Group(group_column.levels.names[code], model.dataset.observation_count, r_squared, verdicts, effects)
        )
        predictors.append(group_tester.predictor)
    predictors_by_feature = {
        feature.name: [
            predictor for predictor, group in zip(predictors, groups, strict=True) if feature.name in group.effects
        ]
        for feature in features
    }
    p_values = [
        _compute_heterogeneity_p(tester.fit, feature, predictors_by_feature[feature.name]) for feature in features
    ]
    differences = [
        Difference(feature.name, p_value, float(adjusted_p_value), bool(adjusted_p_value < tester.predictor.alpha))
        for feature, p_value, adjusted_p_value in zip(features, p_values, adjust_holm(p_values), strict=True)
    ]
    return Groups(group_column.name, groups, too_small, differences)


def _fit_group(pooled_fit: InSampleFit, group_column: Column, code: int) -> InSampleFit | None:
    subset, spec = (
        pooled_fit.dataset.filter_rows(lambda records: records.values[group_column.index] == code),
        pooled_fit.spec.drop_features([group_column.index]),
    )
    if subset.observation_count <= thresholds.MIN_GROUP_DF or np.ptp(spec.get_outcome(subset.sample.values)) == 0:
        return None
    # Period fixed effects cannot be estimated in a group that is a single series.
    model = fit_in_sample(subset, spec) or fit_in_sample(subset, replace(spec, fixed_effects=()))
    return (
        model if model and model.solution.df >= thresholds.MIN_GROUP_DF and model.estimate.residual_summary.df else None
    )


def _compute_heterogeneity_p(pooled_fit: InSampleFit, feature: Feature, predictors: Sequence[Predictor]) -> float:
    """Return the p-value of Cochran's Q for the effects of `feature`, on the link scale. Groups are independent."""
    levels, grid = count_levels(pooled_fit.dataset, feature.column), np.array(feature.effect.values)
    if levels and feature.effect.shape == "levels":
        grid = levels[0][:MAX_COMPARED_LEVELS]
    elif not levels and feature.effect.shape != "line":
        grid = np.linspace(*feature.effect.values, 3)
    information, weighted_effects, weighted_ss, contrast_count, dfs = (
        np.zeros((len(grid) - 1,) * 2),
        np.zeros(len(grid) - 1),
        0.0,
        0,
        [],
    )
    for predictor in predictors:
        averages, link, covariance_set = (
            predictor.average_over_grid(feature.column, grid),
            predictor.link,
            predictor.covariance_set,
        )
        is_estimable = predictor.is_estimable(averages)[1:]
        linear_means, gradients = (
            link.transform(averages.means),
            averages.gradients / link.compute_derivative(averages.means)[:, None],
        )
        effects, contrasts = (
            (linear_means[1:] - linear_means[0])[is_estimable],
            (gradients[1:] - gradients[0])[is_estimable],
        )
        column_indices = predictor.design.get_column_indices([feature.column.index])
        classical = covariance_set.get_stratum(column_indices).covariances[0]
        standard_errors = covariance_set.compute_margins(contrasts, predictor.alpha).max(axis=0) / compute_t_quantile(
            predictor.alpha, classical.df
        )
        if not is_estimable.any() or not np.isfinite(standard_errors).all():
            continue
        se_ratios = standard_errors / classical.compute_standard_errors(contrasts).clip(min=1e-300)
        weight = np.linalg.pinv(
            classical.compute_covariance(contrasts @ classical.basis) * np.outer(se_ratios, se_ratios),
            1e-9,
            hermitian=True,
        )
        information[np.ix_(is_estimable, is_estimable)] += weight
        weighted_effects[is_estimable] += weight @ effects
        weighted_ss, contrast_count = (
            weighted_ss + effects @ weight @ effects,
            contrast_count + int(np.linalg.matrix_rank(weight, hermitian=True)),
        )
        dfs.append(classical.df)
    pooled_effects, _, rank, _ = np.linalg.lstsq(information, weighted_effects, rcond=1e-9)
    if contrast_count <= rank:
        return np.nan
    # The simplest form of Welch's correction for estimated variances.
    pooled_df, numerator_df = len(dfs) ** 2 / sum(1 / df for df in dfs) / 2, contrast_count - int(rank)
    return float(
        special.fdtrc(
            numerator_df, pooled_df, max(float(weighted_ss - weighted_effects @ pooled_effects), 0) / numerator_df
        )
    )
