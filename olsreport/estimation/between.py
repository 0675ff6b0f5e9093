"""Fits the regressors that are constant within the groups of an absorbed grouping, with one row per group."""

from dataclasses import dataclass

import numpy as np

from olsreport.design.batches import Batch, BatchStream
from olsreport.design.matrix import DesignMatrix
from olsreport.design.spec import ModelSpec
from olsreport.estimation.fixed_effects import FixedEffects
from olsreport.estimation.gls import SerialFit, get_serial_order
from olsreport.estimation.irls import LeastSquaresStep, solve_least_squares
from olsreport.estimation.linear_predictor import LinearPredictor
from olsreport.estimation.residuals import Estimate, summarize_residuals
from olsreport.preprocessing.grouping import PERIOD_KEY, Grouping
from olsreport.preprocessing.time_index import TIME_KEY

MIN_BETWEEN_DF = 3  # groups minus coefficients; with fewer, the error variance cannot be estimated


@dataclass(frozen=True)
class BetweenFit:
    grouping: Grouping
    column_indices: np.ndarray
    """The design columns that this fit estimates, after its intercept."""
    batch: Batch
    """One row per group. Its `indices` are the group codes."""
    estimate: Estimate
    fixed_effects: FixedEffects | None
    """The fixed effects of the parent groupings."""
    serial_fit: SerialFit | None
    """The GLS stage, if the groups are periods."""

    @property
    def coefficients(self) -> np.ndarray:
        return self.serial_fit.coefficients if self.serial_fit else self.estimate.solution.centered_coefficients


def fit_between(
    step: LeastSquaresStep, spec: ModelSpec, linear_predictor: LinearPredictor, is_penalized: bool
) -> list[BetweenFit]:
    """Regress each grouping's fixed effects in `linear_predictor` on the regressors constant within its groups.

    Among nested groupings a regressor belongs to the coarsest in which it is constant, and the finest are fitted first.
    """
    if not (fixed_effects := step.fixed_effects):
        return []
    indices_by_grouping, is_assigned = {}, np.zeros(len(step.solution.beta), bool)
    for grouping_index in fixed_effects.nesting.coarse_to_fine_order:
        indices_by_grouping[grouping_index] = np.flatnonzero(
            fixed_effects.find_constant_within(grouping_index)[:-1] & ~is_assigned
        )
        is_assigned[indices_by_grouping[grouping_index]] = True
    fits, finer_coefficients = {}, np.zeros(len(is_assigned))
    for grouping_index, column_indices in reversed(indices_by_grouping.items()):
        group_effects = (
            linear_predictor.fixed_effects[fixed_effects.groupings[grouping_index].key]
            - finer_coefficients @ fixed_effects.effects[grouping_index][:-1]
        )
        if fixed_effects.ranks[grouping_index] and (
            between_fit := _fit_grouping(
                step, spec, fixed_effects, grouping_index, column_indices, group_effects, is_penalized
            )
        ):
            fits[grouping_index], finer_coefficients[column_indices] = between_fit, between_fit.coefficients[1:]
    return [fits[grouping_index] for grouping_index in sorted(fits)]


def _fit_grouping(
    step: LeastSquaresStep,
    spec: ModelSpec,
    fixed_effects: FixedEffects,
    grouping_index: int,
    column_indices: np.ndarray,
    group_effects: np.ndarray,
    is_penalized: bool,
) -> BetweenFit | None:
    grouping = fixed_effects.groupings[grouping_index]
    groups = np.flatnonzero(fixed_effects.group_weights[grouping_index])
    values: dict[str, np.ndarray] = {}
    if grouping.key == PERIOD_KEY and (timeline := spec.error_structure.timeline):
        groups = groups[groups < len(timeline.periods)]
        values = {TIME_KEY: timeline.periods[groups]}
    if len(groups) <= MIN_BETWEEN_DF or not (len(column_indices) or values):
        return None
    parents = {
        fixed_effects.groupings[parent_index]: codes
        for parent_index, codes in fixed_effects.nesting.parents[grouping_index].items()
    }
    values |= {parent.key: parent_codes[groups] for parent, parent_codes in parents.items()}
    group_weights, group_effects = fixed_effects.group_weights[grouping_index][groups], group_effects[groups]
    means = (
        fixed_effects.group_sums[grouping_index][np.ix_(column_indices, groups)] / group_weights
        + fixed_effects.means[column_indices, None]
    )
    sampling_variances = step.solution.variance / group_weights
    # With sparse outcomes a group's working weight depends on its own events, so weighting would bias the tests.
    weights = (
        1 / (max(group_effects.var() - sampling_variances.mean(), 0) + sampling_variances)
        if np.ptp(group_weights) > 1e-9 * group_weights[0] and not is_penalized
        else None
    )
    rows = BatchStream.from_batch(
        Batch(
            DesignMatrix.from_dense(np.vstack([np.ones(len(groups)), means])),
            group_effects,
            weights,
            None,
            groups,
            groups,
            values,
        )
    )
    between_step = solve_least_squares(rows, ModelSpec(spec.response, (), fixed_effects=tuple(parents)))
    if not between_step or between_step.solution.df < MIN_BETWEEN_DF or between_step.solution.is_perfect_fit:
        return None
    residual_summary = summarize_residuals(
        between_step.solution,
        between_step.demeaned_batches,
        "classical" if spec.error_structure.covariance_type == "classical" else "hc3",
    )
    batch, grid = between_step.demeaned_batches.sample, spec.error_structure.period_grid
    serial_fit = (
        SerialFit(between_step.solution, batch, get_serial_order(spec, batch), grid) if TIME_KEY in values else None
    )
    return BetweenFit(
        grouping,
        column_indices,
        batch,
        Estimate(between_step.solution, residual_summary),
        between_step.fixed_effects,
        serial_fit,
    )
