"""Select the fixed effects: a panel's units and periods, and other groupings that have a group effect."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from olsreport.design.baseline import absorb_column, absorb_wide_categories
from olsreport.design.spec import ModelSpec
from olsreport.design.terms.base import Dummies
from olsreport.estimation.between import MIN_BETWEEN_DF
from olsreport.estimation.distributions import compute_anova_p
from olsreport.estimation.in_sample import InSampleFit, fit_in_sample
from olsreport.inference.dependence import MIN_CLUSTERED_UNITS
from olsreport.options import NO_COLUMN
from olsreport.preprocessing.dataset import Dataset
from olsreport.preprocessing.grouping import PERIOD_KEY, Grouping, factorize_codes, is_constant_within
from olsreport.preprocessing.semantics import is_calendar_column
from olsreport.preprocessing.structure import ERROR_GROUP_KEY
from olsreport.selection.functional_form import select_functional_form

MIN_GROUP_COUNT = 8  # to test a column between groups
GROUP_EFFECT_ALPHA, PERIOD_EFFECT_ALPHA = 0.01, 0.1  # for any grouping, and for the periods of a small panel
MAX_DUMMY_REGRESSORS = 500  # above this, absorbing the widest factors gives the same fit much faster
MAX_TEST_ROWS = 20_000


def select_fixed_effects(baseline: InSampleFit, spec: ModelSpec) -> tuple[Dataset, ModelSpec]:
    dataset, structure, excluded_indices = (
        baseline.dataset,
        baseline.dataset.structure,
        baseline.dataset.roles.user_excluded_indices,
    )

    def is_allowed(grouping: Grouping) -> bool:
        absorbed_keys = {fixed_effect.key for fixed_effect in spec.fixed_effects}
        return grouping.key not in absorbed_keys and all(
            column.index not in excluded_indices for column in grouping.columns
        )

    if structure.unit and is_allowed(structure.unit) and structure.unit is not dataset.observation_unit:
        spec = spec.add_fixed_effect(structure.unit)
    if sum(len(term.regressor_names) for term in spec.terms) > MAX_DUMMY_REGRESSORS and not dataset.roles.formula:
        dataset, spec = absorb_wide_categories(dataset, spec)
    for grouping in structure.groupings:
        is_feature = any(grouping.feature and column.index == grouping.feature.index for column in spec.features)
        if is_allowed(grouping) and (is_feature or _has_group_effect(dataset, spec, grouping)):
            spec = spec.add_fixed_effect(grouping)
    period = structure.period
    if period and not structure.is_series and _needs_period_effects(dataset, spec, period):
        spec = spec.add_fixed_effect(period)
    dummy_terms = [term for term in spec.terms if isinstance(term, Dummies)]
    for term in sorted(dummy_terms, key=lambda term: -len(term.levels)) if dataset.options.unit != NO_COLUMN else ():
        codes = dataset.sample.values[term.column.index].astype(np.intp)
        if len(term.levels) + 1 < MIN_GROUP_COUNT and not _has_parent_category(dataset, dummy_terms, term):
            continue
        is_absorbed_by_period = period in spec.fixed_effects and is_constant_within(
            codes, dataset.sample.values[PERIOD_KEY]
        )
        if (
            not is_absorbed_by_period
            and not is_calendar_column(term.column)
            and _has_group_level_column(dataset, spec, codes, term.column.index)
        ):
            dataset, spec = absorb_column(dataset, spec, term.column)
    return dataset, spec


def find_unabsorbed_clusters(dataset: Dataset, spec: ModelSpec) -> list[Grouping]:
    """Return the groupings without fixed effects that the user named for clustering or excluded."""
    structure, absorbed_keys = dataset.structure, {grouping.key for grouping in spec.fixed_effects}
    groupings = [
        grouping
        for grouping in filter(None, [structure.unit, *structure.groupings])
        if grouping.key not in absorbed_keys
    ]
    clusters = [
        replace(grouping, feature=None)
        for grouping in groupings
        if {column.index for column in grouping.columns} & dataset.roles.user_excluded_indices
    ]
    if dataset.roles.cluster and not any(
        column.index == dataset.roles.cluster.index for grouping in spec.fixed_effects for column in grouping.columns
    ):
        clusters = [Grouping(ERROR_GROUP_KEY, int(dataset.derived_values[ERROR_GROUP_KEY].max()) + 1)]
    return [
        grouping
        for grouping in clusters
        if grouping.has_enough_rows(dataset.observation_count) and not dataset.observation_unit
    ]


def _has_parent_category(dataset: Dataset, dummy_terms: Sequence[Dummies], term: Dummies) -> bool:
    """Return whether the levels of `term` are nested in those of a category that can be fitted between them."""
    values = dataset.sample.values
    codes = values[term.column.index].astype(np.intp)
    coarser_terms = (other for other in dummy_terms if len(other.levels) + MIN_BETWEEN_DF <= len(term.levels))
    return any(is_constant_within(values[other.column.index], codes) for other in coarser_terms)


def _has_group_level_column(
    dataset: Dataset, spec: ModelSpec, group_codes: np.ndarray, grouping_index: int | None
) -> bool:
    """Return whether a column other than `grouping_index` is constant within `group_codes`."""
    values = dataset.sample.values
    other_indices = {
        column.index
        for term in spec.terms
        for column in term.columns
        if column.index != grouping_index and not is_calendar_column(column)
    }
    other_indices -= (
        {column.index for column in timeline.parser.columns} if (timeline := dataset.structure.timeline) else set()
    )
    constant_indices = (index for index in other_indices if is_constant_within(values[index], group_codes))
    # A column with a distinct value per group only relabels the groups, unless it is numeric.
    return any(
        dataset.roles.required_columns[index].kind == "number"
        or len(np.unique(values[index])) < len(np.unique(group_codes))
        for index in constant_indices
    )


def _has_group_effect(dataset: Dataset, spec: ModelSpec, grouping: Grouping) -> bool:
    if (unit := dataset.observation_unit) and grouping.group_count >= unit.group_count:
        return False  # its fixed effects would leave no variation; the errors are clustered by the unit instead
    subsample = dataset.subsample_observations(MAX_TEST_ROWS, grouping)
    group_codes, grouping_index = (
        factorize_codes(subsample.sample.values[grouping.key])[1],
        grouping.feature.index if grouping.feature else None,
    )
    if (
        grouping.group_count >= MIN_GROUP_COUNT
        and grouping.has_enough_rows(unit.group_count if unit else dataset.observation_count)
        and _has_group_level_column(subsample, spec, group_codes, grouping_index)
    ):
        return True
    model = fit_in_sample(subsample, spec)
    return bool(model and _compute_group_effect_p(model, group_codes) < GROUP_EFFECT_ALPHA)


def _compute_group_effect_p(model: InSampleFit, group_codes: np.ndarray) -> float:
    """Return the ANOVA p-value of the residuals by `group_codes`.

    It uses ranks, since a few large residuals make any small groups appear to differ.
    """
    ranks = model.demeaned_batches.sample.apply_sqrt_weights(model.sample_statistics.residual).argsort().argsort()
    return compute_anova_p(ranks - ranks.mean(), group_codes)


def _needs_period_effects(dataset: Dataset, spec: ModelSpec, period: Grouping) -> bool:
    """Return whether `period` needs fixed effects.

    Where time is itself a feature, such as a car's model year, that feature models it.
    """
    timeline = dataset.structure.timeline
    assert timeline
    if dataset.structure.is_panel and dataset.structure.unit:
        if dataset.structure.unit.group_count >= MIN_CLUSTERED_UNITS:
            return True
        # With few units, period effects would absorb most of any column common to the units, such as the weather.
        # They are therefore selected only for shocks that no nonlinear term explains.
        subsample = dataset.subsample(MAX_TEST_ROWS)
        period_model = None if dataset.options.formula else fit_in_sample(subsample, spec.add_fixed_effect(period))
        terms = (
            select_functional_form(period_model).terms
            if period_model and not period_model.solution.is_perfect_fit
            else []
        )
        model = fit_in_sample(subsample, spec.add_terms(*terms))
        return bool(
            model and _compute_group_effect_p(model, model.dataset.sample.values[PERIOD_KEY]) < PERIOD_EFFECT_ALPHA
        )
    time_feature_indices = {column.index for column in spec.features} & {
        column.index for column in timeline.parser.columns
    }
    if period.group_count < MIN_GROUP_COUNT or 2 * period.group_count > dataset.observation_count:
        return False
    if time_feature_indices:
        return _has_group_level_column(dataset, spec, dataset.sample.values[PERIOD_KEY], None)
    return _has_group_effect(dataset, spec, period)
