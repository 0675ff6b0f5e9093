"""Migrates a pickle of release 0.2.0 to the current types. Every name in a string here is a name of that release."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from olsreport.design.error_structure import ErrorStructure
from olsreport.design.families.base import Family
from olsreport.design.families.binomial import Binomial
from olsreport.design.families.gaussian import Gaussian
from olsreport.design.families.poisson import Poisson
from olsreport.design.links import Link, LogitLink, LogLink
from olsreport.design.spec import ModelSpec
from olsreport.diagnostics.checks import attach_findings, list_checks
from olsreport.diagnostics.checks._base import CheckResult, SkipReason
from olsreport.errors import InputError
from olsreport.estimation.model import FittedModel
from olsreport.estimation.residuals import get_hac_lag_count
from olsreport.findings import Finding
from olsreport.inference.covariance_set import CovarianceSet
from olsreport.markup import ColumnName, FlatText, build_text
from olsreport.options import Options
from olsreport.postestimation.intervals import PredictionInterval
from olsreport.postestimation.new_rows import InputSchema
from olsreport.postestimation.predictor import Predictor
from olsreport.postestimation.row_predictions import RowPredictor
from olsreport.postestimation.scorer import Scorer
from olsreport.preprocessing.roles import ExclusionReason
from olsreport.results.analysis import AnalysisResult, BaselineSummary, SelectedModelSummary
from olsreport.results.features import UntestableReason
from olsreport.results.fit import Autocorrelation
from olsreport.storage.codec import build_sparse_array, get_numeric_dtype
from olsreport.storage.formulas import StoredFormula
from olsreport.storage.legacy_types import DIAGNOSTIC_TYPES, POSITIONAL_TYPES
from olsreport.storage.unpickler import LIBRARY_GLOBALS, Record, read_records

_CHECK_CODES = """
    perfect-fit leakage influential-row outlier rows-dropped columns-dropped repeated-rows unusual-period partial-period
    weak-forecast separation few-rows autocorrelation trend level-break no-intercept log-scale curvature interaction
    few-clusters extrapolation no-forecast negative-forecast high-vif collinear rare-level unequal-variance non-normal
    yes-no-target category-codes small-group missing-code odd-cells total-row layout spelling
""".split()  # noqa: SIM905 - a list literal would take 36 lines
MISSING_CHECK_REASON = "olsreport 0.2.0, which made this analysis, did not have this check"
_FAMILIES: dict[str, Family] = {"normal": Gaussian(), "logistic": Binomial(dispersion=1), "poisson": Poisson()}
_MARKED_NAME = re.compile("\x02(.*?)\x03", re.DOTALL)
_DIAGNOSTIC_FIELD_COUNT = 5


def migrate_pickle(content: bytes, file_name: str) -> tuple[AnalysisResult, Scorer]:
    root = read_records(content, file_name)
    if not (isinstance(root, Record) and root.global_name == "olsreport.api.Analysis"):
        raise InputError(f"{file_name} is not a stored analysis: it is a pickle, but not of olsreport 0.2.0.")
    result, scorer = root.arguments
    migration = _Migration(scorer)
    return migration.convert(result), migration.convert(scorer)


class _Migration:
    """Converts each record once, and only if a field references it, so cached properties are never converted."""

    def __init__(self, scorer: Record) -> None:
        self._scorer = scorer
        self._memo: dict[Record, Any] = {}

    def convert(self, value: Any) -> Any:
        match value:
            case Record():
                if value not in self._memo:
                    is_library_value = value.global_name in LIBRARY_GLOBALS
                    self._memo[value] = (self._convert_library if is_library_value else self._convert_instance)(value)
                return self._memo[value]
            case dict():
                return {self.convert(key): self.convert(item) for key, item in value.items()}
            case list() | tuple() | set() | frozenset():
                return type(value)(map(self.convert, value))
        return value

    def _iter_fields(self, record: Record, count: int) -> Iterator[Any]:
        """Convert the first `count` fields of a dataclass or NamedTuple."""
        values = list(record.state.values() if record.state else record.arguments)
        if len(values) < count:
            raise ValueError(f"{record.global_name} has fewer than {count} fields")
        return map(self.convert, values[:count])

    @cached_property
    def _weights(self) -> Any:
        return self.convert(self._scorer.state["inputs"].state["weights"])

    def _convert_instance(self, record: Record) -> Any:
        name = record.global_name.removeprefix("olsreport.")
        if name in POSITIONAL_TYPES:
            cls, count = POSITIONAL_TYPES[name]
            return cls(*self._iter_fields(record, count))
        if name in DIAGNOSTIC_TYPES:
            cls, count = DIAGNOSTIC_TYPES[name]
            values = list(self._iter_fields(record, _DIAGNOSTIC_FIELD_COUNT + count))
            # The base class's fields are keyword-only, and come first in the state.
            keywords = dict(zip(cls.__dataclass_fields__, values[:_DIAGNOSTIC_FIELD_COUNT], strict=False))
            return cls(*values[_DIAGNOSTIC_FIELD_COUNT:], **keywords)
        match name:
            case "findings.Skip":
                return list(SkipReason)[record.arguments[0] - 1]
            case "audit.features.Obstacle":
                return list(UntestableReason)[record.arguments[0] - 1]
            case "design.roles.SetAside":
                return ExclusionReason(*record.arguments)
            case "options.Options":  # the names of the options are public API
                return Options(**self.convert(record.state))
            case "findings.Finding":
                code, level, headline, detail, *values = self._iter_fields(record, 8)
                return Finding(code, level, _convert_markup(headline), _convert_markup(detail), *values)
            case "analysis.result.Result":
                return self._convert_result(record)
            case "analysis.result.PlainFit":
                values = [*self._iter_fields(record, 11), get_hac_lag_count(self.convert(record.state["error_groups"]))]
                return BaselineSummary(*values)
            case "analysis.result.Chosen":
                values = [*self._iter_fields(record, 13), _FAMILIES[record.state["family"]].is_discrete]
                return SelectedModelSummary(*values)
            case "fitting.evidence.CarryOver":
                correlation, p_value, is_evident, parameters = self._iter_fields(record, 4)
                return Autocorrelation(correlation, p_value, is_evident, parameters[0] if parameters else None)
        return self._convert_model_part(name, record)

    def _convert_model_part(self, name: str, record: Record) -> Any:
        match name:
            case "design.spec.ModelSpec":
                response, terms, intercept, family, absorbed, covariance_type = self._iter_fields(record, 6)
                errors = ErrorStructure(covariance_type)
                return ModelSpec(response, terms, intercept, _FAMILIES[family], absorbed, errors, weights=self._weights)
            case "fitting.families.Link":
                kind, *values = self._iter_fields(record, 4)
                return LogLink(*values) if kind == "log" else LogitLink() if kind == "logit" else Link()
            case "fitting.evidence.Evidence":
                strata, *values = self._iter_fields(record, 6)
                return CovarianceSet(self._combine_coefficients(record.state["strata"]), strata, *values)
            case "scoring.new_rows.Inputs":
                options, columns, levels, extents, weights, groupings, timeline = self._iter_fields(record, 7)
                return InputSchema(options, columns, levels, extents, [weights] if weights else [], groupings, timeline)
            case "scoring.predictor.Predictor":
                return self._convert_predictor(record)
            case "scoring.row_forecasts.RowForecaster":
                return self._convert_row_predictor(record)
            case "formulaic.model_spec.ModelSpec":
                return self._convert_formula(record)
        raise ValueError(f"{record.global_name} is not a stored class of olsreport 0.2.0")

    def _convert_result(self, record: Record) -> AnalysisResult:
        values = list(self._iter_fields(record, 22))
        check_results = values.pop(list(record.state).index("checks"))
        new_codes = [check.code for check in list_checks() if check.code not in _CHECK_CODES]
        skipped_checks = [CheckResult(code, (), MISSING_CHECK_REASON) for code in new_codes]
        return attach_findings(AnalysisResult(*values), [*check_results, *skipped_checks])

    def _combine_coefficients(self, strata: list[Record]) -> np.ndarray:
        """Return the coefficients on which 0.2.0 centered intervals: those of each stratum's first covariance."""
        parts = [
            self.convert(stratum["regressors"]) * self.convert(covariance.state["coefficients"])
            for stratum in (record.state for record in strata)
            for covariance in stratum["covariances"][:1]
        ]
        return sum(parts, np.zeros(len(self.convert(strata[0].state["regressors"]))))

    def _convert_predictor(self, record: Record) -> Predictor:
        design, link, linear, covariances, solution, fixed_effects, *values = self._iter_fields(record, 13)
        alpha, base_values, base_weights, target_mean, is_non_negative, extents, slopes = values
        model = FittedModel(design, link, linear, solution, fixed_effects, float("nan"))
        model = replace(model, error_variance=model.solution.variance)
        response = model.spec.response
        outcome_range = extents[response.column.index]
        if response.formula_term or response.column.levels.scores:  # the column's extent is not the outcome's
            outcome = response.get_outcome(base_values) if not response.formula_term else [-np.inf, np.inf]
            outcome_range = max(min(outcome), 0) if is_non_negative else min(outcome), max(outcome)
        return Predictor(
            model, covariances, alpha, base_values, base_weights, target_mean, outcome_range, extents, slopes
        )

    def _convert_row_predictor(self, record: Record) -> RowPredictor:
        predictor: Predictor = self.convert(record.state["predictor"])
        family, alpha, variance, df, variance_functions, tails, overdispersion, limits = self._iter_fields(
            record.state["ranges"], 8
        )
        interval = PredictionInterval(
            _FAMILIES[family],
            predictor.link if family == "normal" else Link(),
            alpha,
            variance,
            df,
            variance_functions,
            np.multiply(tails or (1.0, 1.0), (-1, 1)),
            overdispersion if family == "poisson" else 0,
            limits,
        )
        max_leverage, meat, distance = (self.convert(record.state[name]) for name in ("reach", "meat", "remoteness"))
        return RowPredictor(predictor, interval, max_leverage, meat, distance)

    def _convert_formula(self, record: Record) -> StoredFormula:
        def build_view(value: Any) -> Any:
            """Expose the state of formulaic's records as attributes, as its own objects do."""
            if isinstance(value, dict):
                return {key: build_view(item) for key, item in value.items()}
            if isinstance(value, list | tuple | set | frozenset):
                return [*map(build_view, value)]
            if not (isinstance(value, Record) and value.global_name.startswith("formulaic.")):
                return self.convert(value)
            state = value.state[1] if isinstance(value.state, tuple) else value.state  # a tuple holds `__slots__`
            return SimpleNamespace(**build_view(state)) if state else build_view(value.arguments)

        names = ("structure", "transform_state", "encoder_state")
        return StoredFormula.from_model_spec(SimpleNamespace({name: build_view(record.state[name]) for name in names}))

    def _convert_library(self, record: Record) -> Any:
        kind, state = LIBRARY_GLOBALS[record.global_name], record.state
        if kind == "ndarray":
            _, shape, dtype, is_fortran, buffer = self.convert(state)
            return _build_ndarray(buffer, dtype, shape, "F" if is_fortran else "C")
        arguments = self.convert(record.arguments)
        match kind:
            case "range" | "slice" | "counter" | "path":
                return {"range": range, "slice": slice, "counter": Counter, "path": Path}[kind](*arguments)
            case "bytearray":
                return b"".join(arguments)
            case "dtype":
                return get_numeric_dtype(arguments[0]).newbyteorder(state[1])
            case "scalar":
                return _build_ndarray(arguments[1], arguments[0], (), "C")[()]
            case "ndarray_buffer":
                return _build_ndarray(*arguments)
            case "csr" | "csc":
                arrays = (self.convert(state[name]) for name in ("data", "indices", "indptr"))
                return build_sparse_array(kind, arrays, self.convert(state["_shape"]))
            case "arrow_type":
                return pa.type_for_alias(*arguments)
            case "arrow_buffer":
                return pa.py_buffer(*arguments)
            case "arrow_chunks":
                return pa.chunked_array(*arguments)
            case "arrow_array":
                arrow_type, length, null_count, offset, buffers, *_ = arguments[0]
                array = pa.Array.from_buffers(arrow_type, length, buffers, null_count, offset)
                array.validate(full=True)
                return array
        raise ValueError(f"{record.global_name} is called directly")


def _build_ndarray(buffer: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any, axes: Any = None) -> np.ndarray:
    """`axes` is the permutation that numpy pickles for an array of order "K"."""
    array = np.frombuffer(buffer, get_numeric_dtype(dtype.str)).astype(dtype.newbyteorder("="))
    return array.reshape(shape).transpose(axes) if order == "K" else array.reshape(shape, order=order)


def _convert_markup(text: str) -> FlatText:
    return build_text(*(ColumnName(part) if index % 2 else part for index, part in enumerate(_MARKED_NAME.split(text))))
