"""Weighted least squares with fixed effects, and its iteration for a family that is not linear."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from olsreport.design.batches import Batch, BatchStream
from olsreport.design.spec import ModelSpec
from olsreport.estimation.fixed_effects import FixedEffects, fit_fixed_effects
from olsreport.estimation.linear_predictor import LinearPredictor
from olsreport.estimation.residuals import compute_row_statistics
from olsreport.estimation.solution import Solution, solve_rows

# The largest change in any row's linear predictor at which iteration stops. Newton's method converges quadratically, so
# a streamed table, which starts from its sample's solution, needs little. Separated estimates never converge.
IRLS_TOLERANCE, STREAMED_TOLERANCE, PENALIZED_TOLERANCE = 1e-7, 0.03, 1e-4
MAX_ITERATIONS = 60
MIN_DECREMENT = 1e-3  # in squared standard errors
DIVERGING_STEP = 0.9  # a separated row's linear predictor moves by one in every iteration
MAX_OVERSHOOT = 20  # a fitted mean over this many times the largest outcome is too far off to linearize at
MAX_STEP = 5  # in the linear predictor
MIN_SLOPE = 1e-10  # of the inverse link, relative to its slope at the mean outcome


@dataclass(frozen=True)
class LeastSquaresStep:
    working_batches: BatchStream
    """The working response and weights, before demeaning."""
    demeaned_batches: BatchStream
    solution: Solution
    fixed_effects: FixedEffects | None

    @cached_property
    def linear_predictor(self) -> LinearPredictor:
        return LinearPredictor.from_solution(self.solution, self.fixed_effects, self.solution.centered_coefficients)


def solve_least_squares(
    rows: BatchStream, spec: ModelSpec, use_cholesky: bool | None = None
) -> LeastSquaresStep | None:
    """Return None if the fixed effects leave no variation in the response."""
    fixed_effects = fit_fixed_effects(rows, spec.fixed_effects) if spec.fixed_effects else None
    if fixed_effects and fixed_effects.is_absorbed[-1]:
        return None
    demeaned = rows.transform_batches(fixed_effects.demean_batch) if fixed_effects else rows
    solution = replace(
        solve_rows(
            demeaned,
            spec.has_intercept,
            use_cholesky,
            fixed_effects.within_gram if fixed_effects else None,
            is_exact=spec.family.is_linear and not spec.ridge_precision,
        ),
        fixed_effect_df=sum(fixed_effects.ranks) if fixed_effects else 0,
        dispersion=spec.family.dispersion,
    )
    return LeastSquaresStep(rows, demeaned, solution, fixed_effects)


def solve_family(
    rows: BatchStream, spec: ModelSpec, use_cholesky: bool | None = None, start: LinearPredictor | None = None
) -> tuple[LeastSquaresStep | None, bool]:
    """Return the last least-squares step, and whether separation made Firth's penalty necessary."""
    if spec.family.is_linear:
        return solve_least_squares(rows, spec, use_cholesky), False
    is_separated = bool(spec.fixed_effects) and _has_bound_outcome(rows, spec) and _has_separated_group(rows, spec)
    if not is_separated and (step := _run_irls(rows, spec, start, is_penalized=False)):
        return step, False
    return _run_irls(rows, spec, start, is_penalized=True), True


def _has_bound_outcome(rows: BatchStream, spec: ModelSpec) -> bool:
    return bool(np.isin(rows.sample.y, spec.family.mean_bounds).any())


def _has_separated_group(rows: BatchStream, spec: ModelSpec) -> bool:
    """Return whether some group has every outcome at one bound, which would make its fixed effect infinite."""

    def count_rows(batch: Batch) -> np.ndarray:
        masks = [np.ones(len(batch)), *(batch.y == bound for bound in spec.family.mean_bounds)]
        return np.hstack(
            [
                [np.bincount(batch.values[grouping.key], mask, grouping.group_count) for mask in masks]
                for grouping in spec.fixed_effects
            ]
        )

    counts = reduce(np.add, rows.map(count_rows, "Counting"))
    return bool(((counts[1:] == counts[0]) & (counts[0] > 0)).any())


def _run_irls(
    rows: BatchStream, spec: ModelSpec, current: LinearPredictor | None, is_penalized: bool
) -> LeastSquaresStep | None:
    """Return None if an unpenalized fit diverges."""
    sample, step = rows.sample, None
    if (
        rows.stream
        and not (spec.fixed_effects or current)
        and (step := solve_family(BatchStream.from_batch(sample), spec)[0])
    ):
        current = step.linear_predictor
    tolerance = STREAMED_TOLERANCE if rows.stream else PENALIZED_TOLERANCE if is_penalized else IRLS_TOLERANCE
    mean_outcome = np.average(sample.y, weights=sample.weights)
    # Half an event for each of many fixed effects would swamp a rare event, so those shrink toward the mean instead.
    adjustment = (
        spec.family.get_firth_adjustment(sample.y) if is_penalized and not spec.fixed_effects else (mean_outcome, 1)
    )
    center = np.clip(mean_outcome, *np.add(spec.family.mean_bounds, [1e-9, -1e-9]))
    max_outcome = max(float(sample.y.max()), 1 if spec.family.is_discrete else 0)
    overshoot_count, is_warm_start = 0, current is not None
    for _ in range(MAX_ITERATIONS):
        linearization = _Linearization(
            spec, center, max_outcome, overshoot_count, current, step if is_penalized else None, adjustment
        )
        working_rows = rows.transform_batches(linearization.linearize_batch)
        if not (step := solve_least_squares(working_rows, spec, not step or step.solution.used_cholesky)):
            return None
        if is_warm_start and linearization.has_overshoot:  # the start came from other rows, and extrapolates badly
            current, step, is_warm_start = None, None, False
            continue
        overshoot_count += linearization.has_overshoot
        updated = step.linear_predictor
        if current:
            changes = updated.evaluate(sample.matrix, sample.values) - current.evaluate(sample.matrix, sample.values)
            # The factor covers the rows outside the sample, where one of high leverage may still be far from its fit.
            slope_changes = step.solution.r_factor[1:, 1:-1] @ (updated.coefficients - current.coefficients)[1:]
            rms_change = np.linalg.norm(slope_changes) / np.sqrt(step.solution.total_weight)
            max_change, is_newton_step = np.abs(changes).max(), not linearization.has_overshoot
            if is_newton_step and max_change < tolerance and (not rows.stream or rms_change < tolerance / 10):
                return step
            # The likelihood has converged if the step is negligible in standard errors (Newton's decrement).
            if is_newton_step and (
                np.sum(step.working_batches.sample.apply_sqrt_weights(changes) ** 2) + slope_changes @ slope_changes
                < MIN_DECREMENT * step.solution.variance
            ):
                if is_penalized and spec.fixed_effects:
                    return step
                if not is_penalized and max_change > DIVERGING_STEP and _has_bound_outcome(rows, spec):
                    return None
            if is_newton_step and max_change > MAX_STEP:
                updated = current.interpolate(updated, MAX_STEP / max_change)
        current = updated
    return step if is_penalized or not _has_bound_outcome(rows, spec) else None


@dataclass
class _Linearization:
    """One iteration's expansion of the likelihood around `current`."""

    spec: ModelSpec
    center: np.ndarray
    max_outcome: float
    overshoot_count: int
    """The number of earlier iterations in which some row overshot."""
    current: LinearPredictor | None
    penalty_step: LeastSquaresStep | None
    """Gives the leverages for Firth's penalty."""
    adjustment: tuple[float, float]
    has_overshoot: bool = False
    """Set once a row is linearized away from `current`. The step's fixed point is then not the solution."""

    def _limit_overshoot(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the linear predictor and mean to expand around. From too high a mean, Newton falls by only 1 a step.

        A row starts from its outcome, and returns there at the first overshoot. Later it is held at a limit that
        rises each time, because a row of high leverage can have a true fit far above every outcome.
        """
        family, outcome = self.spec.family, batch.y
        linear = self.current.evaluate(batch.matrix, batch.values) if self.current else np.full(len(batch), np.nan)
        mean = family.link.compute_mean(linear)
        max_means = float(MAX_OVERSHOOT) ** max(self.overshoot_count, 1) * np.maximum(self.max_outcome, outcome)
        if not (is_excessive := ~(mean <= max_means)).any():
            return linear, mean
        self.has_overshoot = self.current is not None
        initial_means = np.where(np.isin(outcome, family.mean_bounds), (outcome + self.center) / 2, outcome)
        mean = np.where(is_excessive, max_means if self.overshoot_count else initial_means, mean)
        return np.where(is_excessive, family.link.transform(mean), linear), mean

    def linearize_batch(self, batch: Batch) -> Batch:
        """Return `batch` with the working response and weights."""
        spec, link, outcome = self.spec, self.spec.family.link, batch.y
        linear, mean = self._limit_overshoot(batch)
        min_slope = MIN_SLOPE * link.compute_derivative(self.center)
        slope = link.compute_derivative(mean).clip(min=min_slope)
        weights = slope**2 / spec.family.compute_variance(mean).clip(min=min_slope)
        weights = weights if batch.weights is None else weights * batch.weights
        if self.penalty_step:
            demeaned = self.penalty_step.fixed_effects.demean_batch(batch) if self.penalty_step.fixed_effects else batch
            leverage = compute_row_statistics(
                self.penalty_step.solution, replace(demeaned, weights=weights)
            ).leverage.clip(max=1)
            # The pseudo-observation is one trial, not one row.
            leverage = leverage / np.maximum(batch.values[spec.trials.index], 1) if spec.trials else leverage
            scale = 1 + leverage * self.adjustment[1]
            outcome, weights = (outcome + leverage * self.adjustment[0]) / scale, weights * scale
        return replace(batch, y=linear + (outcome - mean) / slope, weights=weights)
