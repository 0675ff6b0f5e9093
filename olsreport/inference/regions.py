"""Covariances for shocks common to the rows of one region and period: a region's stores, or a store's transactions.

Under such shocks a regional campaign, or a store's price, has only one observation per region and period.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from olsreport.design.batches import Batch
from olsreport.design.terms.base import Dummies
from olsreport.estimation.covariance import Covariance
from olsreport.estimation.distributions import compute_anova_p
from olsreport.estimation.fixed_effects import demean_columns
from olsreport.estimation.in_sample import InSampleFit
from olsreport.estimation.reml import SerialOrder, compute_reml_profile
from olsreport.preprocessing.grouping import PERIOD_KEY, is_constant_within, sum_by_group
from olsreport.preprocessing.row_selection import Key

RESIDUAL_SHOCK_ALPHA, REGRESSOR_SHOCK_ALPHA = 0.1, 0.001  # for the residuals, and for a regressor
# The first counts groupings, and the last regions x periods x regressors.
MAX_REGIONS, MAX_TESTED_REGRESSORS, MAX_SUM_ELEMENTS = 3, 100, 5_000_000
MIN_REGIONAL_FRACTION = 0.5  # of a direction's variation; above it, its fit reduces the regions' residuals
MIN_RESIDUAL_DF = 3


class Region(NamedTuple):
    name: str
    key: Key
    group_count: int


def iter_regional_covariances(fit: InSampleFit, classical: Covariance) -> Iterator[tuple[str, Covariance]]:
    """Yield the name and covariance of each grouping whose shocks could be mistaken for a regressor's effect."""
    for region in islice(
        (candidate for candidate in _iter_candidate_regions(fit) if _has_common_shocks(fit, candidate)), MAX_REGIONS
    ):
        if meat_and_df := _compute_regional_meat(fit, region):
            yield region.name, replace(classical, kind="regional", meat=meat_and_df[0], df=meat_and_df[1])


def _iter_candidate_regions(fit: InSampleFit) -> Iterator[Region]:
    """Yield the groupings that have dummies or fixed effects. In a panel, units must be absorbed and nested in them."""
    structure, spec, values = fit.dataset.structure, fit.spec, fit.dataset.sample.values
    unit = structure.unit if structure.is_panel else None
    if (
        not structure.period
        or structure.is_series
        or not spec.has_intercept
        or (unit and unit not in spec.fixed_effects)
    ):
        return
    categorical_columns = (
        term.column for term in spec.terms if isinstance(term, Dummies) and term.column.kind == "category"
    )
    candidates = [Region(column.name, column.index, len(column.levels.names)) for column in categorical_columns]
    groupings = dict.fromkeys([*spec.fixed_effects, *(structure.groupings if unit else ())])
    candidates += [
        Region(grouping.name, grouping.key, grouping.group_count)
        for grouping in groupings
        if grouping not in (unit, structure.period)
    ]
    for region in candidates:
        is_small = (
            region.group_count * structure.period.group_count * len(fit.solution.kept_indices) <= MAX_SUM_ELEMENTS
        )
        if is_small and (not unit or is_constant_within(values[region.key], values[unit.key])):
            yield region


def _get_region_period_codes(fit: InSampleFit, region: Region, batch: Batch) -> np.ndarray:
    assert fit.dataset.structure.period
    return (
        batch.values[region.key].astype(np.intp) * fit.dataset.structure.period.group_count + batch.values[PERIOD_KEY]
    )


def _has_common_shocks(fit: InSampleFit, region: Region) -> bool:
    """Return whether both the residuals and some feature's regressor are correlated within `region` and period."""
    sample, codes = fit.demeaned_batches.sample, _get_region_period_codes(fit, region, fit.demeaned_batches.sample)
    if compute_anova_p(sample.apply_sqrt_weights(fit.sample_statistics.residual), codes) >= RESIDUAL_SHOCK_ALPHA:
        return False
    column_indices = [
        index for index in fit.solution.kept_indices if set(fit.design.regressors[index].feature_indices) - {region.key}
    ][:MAX_TESTED_REGRESSORS]
    region_codes = [sample.values[region.key].astype(np.intp)]
    columns = (
        demean_columns(column[None], region_codes, None)[0] for column in sample.matrix.to_dense()[column_indices]
    )
    return any(compute_anova_p(column, codes) < REGRESSOR_SHOCK_ALPHA for column in columns if column.std() > 0)


def _sum_by_region_period(fit: InSampleFit, region: Region, period_count: int) -> np.ndarray:
    """Return the weighted sums of the whitened regressors, the residuals and ones: (rank + 2, regions x periods)."""
    solution = fit.solution

    def reduce_batch(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        codes, local_codes = np.unique(_get_region_period_codes(fit, region, batch), return_inverse=True)
        columns = np.vstack(
            [solution.compute_q_matrix(batch.matrix), solution.compute_residuals(batch), np.ones(len(batch))]
        )
        return codes, sum_by_group(batch.apply_sqrt_weights(batch.apply_sqrt_weights(columns)), local_codes, len(codes))

    sums = np.zeros((len(solution.kept_indices) + 2, region.group_count * period_count))
    for codes, batch_sums in fit.demeaned_batches.map(reduce_batch, "Clustering"):
        sums[:, codes] += batch_sums
    return sums


def _compute_regional_meat(fit: InSampleFit, region: Region) -> tuple[np.ndarray, float] | None:
    """Return the whitened solution's covariance and its df, if each region's mean residuals are AR(1) plus noise."""
    solution, timeline, period = fit.solution, fit.dataset.structure.timeline, fit.dataset.structure.period
    assert timeline and period
    sums = _sum_by_region_period(fit, region, period.group_count)
    region_codes, period_codes = np.divmod(observed_codes := np.flatnonzero(sums[-1]), period.group_count)
    weights = sums[-1, observed_codes]
    means = demean_columns(sums[:-1, observed_codes] / weights, [region_codes], weights)
    scores, residuals = means[:-1] * weights, means[-1]
    df_fraction = 1 - len(np.unique(period_codes)) / len(period_codes) if period in fit.spec.fixed_effects else 1
    period_index = np.append(timeline.step.get_period_index(timeline.periods), np.nan)[period_codes]
    order = SerialOrder.from_periods(region_codes, period_index, np.ones(len(period_index)), df_fraction)
    (regional_fractions, eigenvectors) = np.linalg.eigh(scores @ means[:-1].T)
    regional_regressors = np.linalg.qr(means[:-1].T @ eigenvectors[:, regional_fractions > MIN_REGIONAL_FRACTION])[0].T
    if min(df := order.compute_df(len(regional_regressors)), solution.df - df) < MIN_RESIDUAL_DF:
        return None
    profile = compute_reml_profile(order, np.vstack([regional_regressors, residuals]))
    ordered_scores = scores[:, order.row_indices]
    grid_points = zip(profile.grid, profile.weights, profile.variances, strict=True)
    meat = sum(
        probability * variance * order.compute_meat(ordered_scores, parameters)
        for parameters, probability, variance in grid_points
        if probability > 1e-4
    )
    # The region-period means include row-level noise, which is subtracted here and counted once below.
    noise_variance = max(solution.rss - weights @ residuals**2, 0) / (solution.df - df)
    eigenvalues, eigenvectors = np.linalg.eigh(
        meat - noise_variance * np.mean(1 / weights) * ordered_scores @ ordered_scores.T
    )
    return noise_variance * np.eye(len(eigenvalues)) + eigenvectors * eigenvalues.clip(min=0) @ eigenvectors.T, df
