"""Find the units or rows whose outcome differs significantly from the prediction of their features."""

from collections.abc import Sequence

import numpy as np

from olsreport.estimation.distributions import compute_t_quantile
from olsreport.estimation.in_sample import InSampleFit
from olsreport.postestimation.level_means import compute_fixed_effect_variances
from olsreport.postestimation.predictor import Predictor
from olsreport.results.effects import OutlyingUnit

MAX_OUTLYING_UNITS = 10


def build_outlying_unit(label: str, actual: float, expected: float, is_relative: bool) -> OutlyingUnit:
    percent = 100 * (actual / expected - 1) if is_relative and expected > 0 else np.nan
    return OutlyingUnit(label, float(actual), float(expected), float(percent))


def find_outlying_units(
    fit: InSampleFit, predictor: Predictor, min_difference: float
) -> tuple[str, Sequence[OutlyingUnit]] | None:
    """Return the grouping's name and its outlying units, or None if there is no grouping or the fit is perfect.

    A unit is outlying if its fixed effect is significant after a Bonferroni correction, and its actual and expected
    means differ by at least `min_difference`.
    """
    named_groupings = (candidate for candidate in fit.spec.fixed_effects if candidate.columns)
    grouping = max(
        named_groupings, key=lambda candidate: candidate.has_enough_rows(fit.dataset.observation_count), default=None
    )
    if not grouping or fit.solution.is_perfect_fit:
        return None
    group_effects, variances = (
        predictor.linear_predictor.fixed_effects[grouping.key][:-1],
        compute_fixed_effect_variances(predictor, grouping),
    )
    has_variance, link = np.isfinite(variances), predictor.link
    # Center on the median, and add its sampling variance: a single outlier would shift the mean.
    group_effects = group_effects - np.median(group_effects[has_variance])
    scores = np.where(
        has_variance,
        np.abs(group_effects) / np.sqrt(variances + 1.6 * np.median(variances[has_variance]) / has_variance.sum()),
        0,
    )
    outlier_codes = np.flatnonzero(
        scores > compute_t_quantile(predictor.alpha / 2 / has_variance.sum(), fit.solution.df)
    )
    outlier_codes = outlier_codes[np.argsort(-np.abs(group_effects[outlier_codes]), kind="stable")][:MAX_OUTLYING_UNITS]
    if not len(outlier_codes):
        return grouping.name, []
    is_outlier = np.isin(np.arange(grouping.group_count), outlier_codes)
    values = fit.dataset.gather_rows(lambda rows: is_outlier[rows[grouping.key]]).sample.values
    group_codes, actual = values[grouping.key], fit.spec.get_outcome(values)
    expected = link.compute_mean(predictor.model.predict_linear(values) - group_effects[group_codes])
    weights = fit.spec.get_weights(values)
    row_weights = np.ones(len(group_codes)) if weights is None else weights
    means = [
        [np.average(array, weights=row_weights * (group_codes == group)) for array in (actual, expected)]
        for group in outlier_codes
    ]
    outliers = [
        (group, group_means)
        for group, group_means in zip(outlier_codes.tolist(), means, strict=True)
        if abs(group_means[0] - group_means[1]) >= min_difference
    ]
    # An expected value outside the outcome's range is an extrapolation, and not a valid reference.
    outliers = [
        (group, group_means)
        for group, group_means in outliers
        if predictor.outcome_range[0] <= group_means[1] <= predictor.outcome_range[1]
    ]
    return grouping.name, [
        build_outlying_unit(grouping.format_label(group), group_means[0], group_means[1], predictor.is_nonnegative)
        for group, group_means in outliers
    ]
