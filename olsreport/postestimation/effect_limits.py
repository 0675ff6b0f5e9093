"""Withholds the parts of an effect that the outcome's range rules out."""

from dataclasses import replace

import numpy as np

from olsreport.postestimation.predictor import Predictor
from olsreport.results.effects import Contrast, Effect

RANGE_MARGIN = 0.25  # of the outcome's range; a linear model's mean may overshoot it by this much
MAX_RATIO = 1000  # a larger ratio indicates only that its denominator is near zero
MISSING_CONTRAST = Contrast(*[np.nan] * 4)


def withhold_out_of_range(predictor: Predictor, effect: Effect) -> Effect:
    """Return `effect` without the contrasts that exceed the outcome's range, which rest on unobserved combinations."""
    low, high = predictor.outcome_range
    margin = RANGE_MARGIN * (high - low)

    def restrict_contrast(contrast: Contrast) -> Contrast:
        means = np.array([contrast.before, contrast.after])
        if (
            abs(contrast.amount) > (high - low) * (1 + 1e-9)
            or means.max() > high + margin
            or means.min() < low - margin
        ):
            return MISSING_CONTRAST
        # No ratio of two outcomes exceeds that of the range's bounds, and a denominator near zero is uninformative.
        is_relative = (
            means.min() >= max(means.max() * low / (high or 1), 0) and contrast.after < MAX_RATIO * contrast.before
        )
        return contrast if is_relative else Contrast(contrast.before, contrast.after, contrast.low, contrast.high)

    contrast = restrict_contrast(effect.contrast)
    conditional_effects = [
        (data_slice, withhold_out_of_range(predictor, slice_effect))
        for data_slice, slice_effect in effect.conditional_effects
    ]
    conditional_effects = (
        conditional_effects
        if all(np.isfinite(slice_effect.contrast.amount) for _, slice_effect in conditional_effects)
        else []
    )
    if contrast is MISSING_CONTRAST:
        return effect.drop_estimate()
    above_average = effect.above_average and restrict_contrast(effect.above_average)
    per_step = effect.per_step and restrict_contrast(effect.per_step)
    return replace(
        effect,
        contrast=contrast,
        conditional_effects=conditional_effects,
        above_average=above_average,
        per_step=None if per_step is MISSING_CONTRAST else per_step,
    )
