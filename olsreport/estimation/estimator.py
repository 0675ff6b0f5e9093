"""The estimator behind every model: IRLS with fixed effects, then GLS or ridge, then the between-group fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from olsreport.design.batches import Batch, BatchStream
from olsreport.design.design import Design
from olsreport.design.error_structure import IID_ERRORS, ErrorStructure
from olsreport.design.spec import ModelSpec
from olsreport.design.terms.base import Term
from olsreport.estimation.between import BetweenFit, fit_between
from olsreport.estimation.gls import SerialFit, get_serial_order, set_intercept, stack_columns, whiten_rows
from olsreport.estimation.irls import LeastSquaresStep, solve_family
from olsreport.estimation.linear_predictor import LinearPredictor
from olsreport.estimation.model import FittedModel
from olsreport.estimation.ridge import solve_ridge
from olsreport.preprocessing.dataset import Records
from olsreport.preprocessing.time_index import TIME_KEY


@dataclass(frozen=True)
class Estimation(LeastSquaresStep):
    """The estimator's state after IRLS. The later stages are lazy, since model selection needs none of them."""

    design: Design
    is_penalized: bool
    """Whether Firth's penalty was applied, because some estimate would otherwise be infinite."""

    @property
    def spec(self) -> ModelSpec:
        return self.design.spec

    @cached_property
    def outcome(self) -> np.ndarray:
        """The outcome of each sample row."""
        return self.spec.get_outcome(self.working_batches.sample.values)

    @cached_property
    def prior_weights(self) -> np.ndarray | None:
        return self.spec.get_weights(self.working_batches.sample.values)

    def get_serial_batch(self) -> Batch:
        """Return the rows of the GLS stage, which must be in memory."""
        return self.demeaned_batches.sample

    @cached_property
    def serial_fit(self) -> SerialFit:
        batch = self.get_serial_batch()
        return SerialFit(self.solution, batch, get_serial_order(self.spec, batch), self.spec.error_structure.row_grid)

    @property
    def is_serial(self) -> bool:
        return bool(self.spec.error_structure.row_grid) and not self.solution.is_perfect_fit

    @cached_property
    def _within_coefficients(self) -> np.ndarray:
        return self.serial_fit.coefficients if self.is_serial else self.solution.centered_coefficients

    @cached_property
    def between_fits(self) -> list[BetweenFit]:
        if not self.fixed_effects or self.solution.is_perfect_fit:
            return []
        return fit_between(self, self.spec, self._build_predictor(self._within_coefficients), self.is_penalized)

    @cached_property
    def model(self) -> FittedModel:
        if self.spec.ridge_precision:
            return self.fit_submodels([self.spec.terms], self.spec.error_structure)[0]
        coefficients = self._within_coefficients.copy()
        for between_fit in self.between_fits:
            coefficients[between_fit.column_indices] = between_fit.coefficients[1:]
        link = self.spec.link
        linear_predictor = self._build_predictor(coefficients)
        sample = self.working_batches.sample
        if self.spec.response.transform:
            link = link.calibrate(
                linear_predictor.evaluate(sample.matrix, sample.values), self.outcome, self.prior_weights
            )
        estimate = self.serial_fit.selected_estimate if self.is_serial else None
        variance = (estimate or self).solution.variance
        parameters = self.serial_fit.ar_parameters if estimate else IID_ERRORS
        return FittedModel(self.design, link, linear_predictor, self.solution, self.fixed_effects, variance, parameters)

    def _build_predictor(self, coefficients: np.ndarray) -> LinearPredictor:
        return LinearPredictor.from_solution(self.solution, self.fixed_effects, coefficients)

    @cached_property
    def _serial_columns(self) -> np.ndarray:
        return stack_columns(self.solution, self.serial_fit.batch, self.serial_fit.serial_order)

    def fit_submodels(
        self, term_subsets: Sequence[Sequence[Term]], error_structure: ErrorStructure
    ) -> list[FittedModel]:
        """Return the ridge fit of each of `term_subsets` under `error_structure`, from one pass over the rows.

        The models share the design, with zero coefficients for the terms that they omit. Unless the family is linear, a
        proper subset is only one Newton step from the full model.
        """
        serial_fit, solution = self.serial_fit, self.solution
        if error_structure.row_grid != serial_fit.grid:
            serial_fit = replace(serial_fit, grid=error_structure.row_grid)
        assert error_structure.timeline
        period_index = error_structure.timeline.step.get_period_index(
            serial_fit.batch.values[TIME_KEY][serial_fit.serial_order.row_indices]
        )
        discounts = 0.5 ** ((period_index.max() - period_index) / error_structure.half_life)
        whitened = whiten_rows(
            self._serial_columns, serial_fit.serial_order, serial_fit.ar_parameters, solution.has_intercept, discounts
        )
        masks = np.zeros((len(term_subsets), len(solution.beta)), bool)
        for mask, terms in zip(masks, term_subsets, strict=True):
            mask[[index for term in terms for index in self.design.indices_by_term[term]]] = True
        sums_of_squares = self.fixed_effects.sums_of_squares if self.fixed_effects else np.diag(solution.scatter)
        response_scale = np.sqrt(sums_of_squares[-1] / solution.total_weight)
        prior_scales = np.sqrt(self.spec.ridge_precision * sums_of_squares[:-1] / solution.total_weight) / (
            response_scale or 1
        )
        slopes, variances = solve_ridge(
            whitened, masks, prior_scales, discounts.sum(), len(serial_fit.serial_order.unit_starts)
        )
        return [
            FittedModel(
                self.design,
                self.spec.link,
                self._build_predictor(coefficients),
                solution,
                self.fixed_effects,
                variance,
                serial_fit.ar_parameters,
            )
            for coefficients, variance in zip(set_intercept(solution, slopes.T).T, variances.tolist(), strict=True)
        ]


def run_estimator(
    rows: BatchStream, design: Design, use_cholesky: bool | None = None, start: LinearPredictor | None = None
) -> Estimation | None:
    """Return None if the rows are too few for an unpenalized fit, or the fixed effects leave no variation."""
    step, is_penalized = solve_family(rows, design.spec, use_cholesky, start)
    if not step or not len(step.solution.kept_indices) or (step.solution.df < 1 and not design.spec.ridge_precision):
        return None
    return Estimation(
        step.working_batches, step.demeaned_batches, step.solution, step.fixed_effects, design, is_penalized
    )


def estimate_records(records: Records, spec: ModelSpec, start: LinearPredictor | None = None) -> Estimation | None:
    design = Design(spec)
    return (
        run_estimator(
            BatchStream.from_batch(design.build_batch(records)), design, bool(spec.ridge_precision) or None, start
        )
        if len(records) > 1
        else None
    )


def fit_model(records: Records, spec: ModelSpec, start: LinearPredictor | None = None) -> FittedModel | None:
    """Fit `spec` to the in-memory `records`. `start` gives IRLS its initial coefficients."""
    estimation = estimate_records(records, spec, start)
    return estimation.model if estimation else None
