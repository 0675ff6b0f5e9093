"""Checks for outliers and influential rows, each assessed by a refit without the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from olsreport.design.batches import Batch
from olsreport.diagnostics import thresholds
from olsreport.diagnostics.checks._base import CheckResult, Diagnostic, Message, SkipReason
from olsreport.diagnostics.checks._phrases import (
    MAX_NAMED_ROWS,
    format_labeled_rows,
    format_verdict_changes,
    select_pronoun,
)
from olsreport.diagnostics.context import CheckContext
from olsreport.diagnostics.outliers import is_testable
from olsreport.diagnostics.row_labels import MAX_LABELED_ROWS, RowLabel, get_row_labels
from olsreport.diagnostics.verdicts import filter_significance_changes
from olsreport.estimation.in_sample import InSampleFit
from olsreport.estimation.residuals import LEVERAGE_ONE_THRESHOLD, MAX_EXTREME_ROWS
from olsreport.findings import Check
from olsreport.formatting import capitalize_first, format_percent, join_marked_names, mark_name, select_plural
from olsreport.io.blocks import get_row_number
from olsreport.markup import Text, join_sentences
from olsreport.results.formatter import Formatter
from olsreport.results.plot_data import RowStatistics

CHECKS = (
    Check("influential-row", 30, passed_text="No single row steers the fit.", skipped_name="rows that steer the fit"),
    Check("outlier", 40, passed_text="No row lies far from the rest.", skipped_name="rows far from the rest"),
)


@dataclass(frozen=True)
class RefitComparison:
    """The outcome of a refit without the flagged rows."""

    is_possible: bool = True
    is_perfect_fit: bool = False
    verdict_changes: Sequence[tuple[str, str, str]] = ()
    r_squared: tuple[float, float] = (np.nan, np.nan)
    effect_shift: tuple[float, str] | None = None
    """The largest relative change in an effect rated `matters`, and its column name, if above the threshold."""
    has_lost_significance: bool = False
    """Whether a verdict already ignores an association that depends on the rows."""

    @property
    def is_material(self) -> bool:
        return self.invalidates_results or self.effect_shift is not None

    @property
    def invalidates_results(self) -> bool:
        has_large_shift = self.effect_shift is not None and self.effect_shift[0] > thresholds.SEVERE_EFFECT_SHIFT
        return (
            not self.is_possible
            or self.is_perfect_fit
            or bool(filter_significance_changes(self.verdict_changes))
            or has_large_shift
        )

    def render_sentences(self, pronoun: str) -> Text:
        if self.is_perfect_fit:
            return f"Without {pronoun} the fit is exact."
        if not self.is_possible:
            return f"Too few rows are left to fit without {pronoun}."
        before, after = map(format_percent, self.r_squared)
        fit_change = f", and the model explains {after} of the variation, not {before}" if after != before else ""
        verdict_change = (
            t"Leaving {pronoun} out moves {format_verdict_changes(self.verdict_changes)}"
            if self.verdict_changes
            else t"Without {pronoun} no verdict changes"
        )
        return join_sentences(
            t"{verdict_change}{fit_change}.",
            f"A link that rests on {pronoun} is not counted." * self.has_lost_significance,
            t"The effect of {mark_name(self.effect_shift[1])} shifts by {format_percent(self.effect_shift[0])}."
            if self.effect_shift
            else "",
        )


class ExtremeValue(NamedTuple):
    """A feature value far outside `low` to `high`, the 5th and 95th percentiles of its column."""

    column: str
    value: str
    low: str
    high: str


@dataclass(frozen=True)
class FlaggedRows(Diagnostic):
    row_labels: Sequence[RowLabel]
    is_truncated: bool = False
    """Whether the number of flagged rows reached the number examined."""
    refit: RefitComparison | None = None
    """None if the rows have too little influence on a large table to justify a refit."""
    is_already_reported: bool = False
    """Whether the `outlier` finding covers the same rows, so that this one needs no detail."""

    def render_message(self, formatter: Formatter) -> Message:
        verb = select_plural(len(self.rows), "pulls", "pull")
        return self._compose_message(formatter, f"{verb} the fit much more than any other")

    def _compose_message(self, formatter: Formatter, predicate: str, example: Text = "") -> Message:
        count, pronoun = len(self.rows), select_pronoun(len(self.rows))
        subject_phrase, worst_rows = capitalize_first(format_labeled_rows(self.row_labels, count)), ""
        if count > MAX_NAMED_ROWS:
            subject_phrase = f"{'At least ' * self.is_truncated}{count} rows"
            worst_rows = f"The worst are {format_labeled_rows(self.row_labels[:MAX_NAMED_ROWS], MAX_NAMED_ROWS)}."
        if self.refit:
            impact = self.refit.render_sentences(pronoun)
        else:
            row_count = formatter.result.selected_model.rows
            impact = f"Among {row_count:,} rows {select_plural(count, 'it has', 'they have')} little pull on the fit."
        advice = (
            "So many are more likely a part of the pattern that no column captures than slips."
            if self.is_truncated
            else t"{impact} Check {pronoun} for a slip in entry."
        )
        return f"{subject_phrase} {predicate}.", "" if self.is_already_reported else join_sentences(
            worst_rows, example, advice
        )


@dataclass(frozen=True)
class Outliers(FlaggedRows):
    values: Sequence[tuple[float, float]] = ()
    """The actual and fitted target of each row."""
    extreme_value: ExtremeValue | None = None

    def render_message(self, formatter: Formatter) -> Message:
        location, verb = (
            select_plural(len(self.rows), "There", "In the first"),
            select_plural(len(self.rows), "lies", "lie"),
        )
        actual, expected = map(formatter.format_value, self.values[0])
        example = t"{formatter.target} is {actual} where the model expects {expected}"
        if extreme := self.extreme_value:
            example = (
                t"{mark_name(extreme.column)} is {extreme.value} where most rows have {extreme.low} to {extreme.high}"
            )
        return self._compose_message(formatter, f"{verb} far from the pattern of the rest", t"{location}, {example}.")


@dataclass(frozen=True)
class UnitLeverageRows(Diagnostic):
    """Rows with leverage 1."""

    row_labels: Sequence[RowLabel]

    def render_message(self, formatter: Formatter) -> Message:
        count = len(self.rows)
        subject_phrase = capitalize_first(format_labeled_rows(self.row_labels, count))
        scope = t"the whole effect of {join_marked_names(self.columns)}" if self.columns else "part of the fit"
        return (
            t"{subject_phrase} alone {select_plural(count, 'decides', 'decide')} {scope}.",
            f"The model passes through {select_plural(count, 'that row', 'those rows')} whatever the value, "
            "so this cannot be tested. More rows like that would allow it.",
        )


def detect_problems(context: CheckContext) -> Iterator[CheckResult]:
    model, extremes = context.fit, context.fit.estimate.residual_summary.extreme_batch
    if model.solution.is_perfect_fit or model.solution.df < 2:
        skip_reason = SkipReason.PERFECT_FIT if model.solution.is_perfect_fit else SkipReason.FEW_ROWS
        yield from (CheckResult(check.code, skip_reason=skip_reason) for check in CHECKS)
        return
    row_stats, (is_outlier, is_influential) = context.extreme_rows.row_statistics, context.extreme_rows.masks
    outliers, influential = [], list(_detect_unit_leverage(context, extremes, row_stats))
    if len(indices := context.extreme_rows.outlier_indices):
        diagnostic = _diagnose_rows(context, indices, bool(is_influential[indices].any()))
        rss_fraction = context.extreme_rows.get_rss_fraction(indices)
        target = model.spec.get_outcome(extremes.values)[indices]
        fitted = model.model.predict(extremes.values)[indices]
        is_dominant = rss_fraction > thresholds.DOMINANT_RSS_FRACTION and len(indices) <= MAX_LABELED_ROWS
        can_lead = len(indices) <= MAX_NAMED_ROWS and (rss_fraction > 0.5 or not diagnostic.row_labels[0].label)
        outliers.append(
            Outliers(
                diagnostic.row_labels,
                is_truncated=bool(is_outlier.sum() >= MAX_EXTREME_ROWS),
                refit=diagnostic.refit,
                values=list(zip(target, fitted, strict=True)),
                extreme_value=_find_extreme_value(model, extremes, indices[0]),
                level="warning" if is_dominant else diagnostic.level,
                rows=diagnostic.rows,
                leads=diagnostic.leads or (is_dominant and can_lead),
            )
        )
    if len(indices := context.extreme_rows.rank_rows(is_influential, row_stats.cooks_distance)):
        if is_outlier[indices].all():
            rows = extremes.row_ids[indices].tolist()
            diagnostic = FlaggedRows(
                get_row_labels(model.dataset.roles, rows),
                is_already_reported=True,
                rows=tuple(map(get_row_number, rows)),
            )
        else:
            diagnostic = replace(_diagnose_rows(context, indices, True), leads=False)
        influential.append(diagnostic)
    yield CheckResult("outlier", outliers, SkipReason.FAMILY if model.spec.family.is_discrete else None)
    yield CheckResult("influential-row", influential)


def _detect_unit_leverage(context: CheckContext, extremes: Batch, row_stats: RowStatistics) -> Iterator[Diagnostic]:
    model, mask = context.fit, row_stats.leverage >= LEVERAGE_ONE_THRESHOLD
    for index, counts in model.dataset.row_selection.level_counts.items():
        mask &= counts[extremes.values[index].astype(np.intp)] > 1  # `rare-level` reports singleton levels
    if rows := extremes.row_ids[mask].tolist():
        untested = tuple(
            feature.name for feature in context.features if not feature.test.df and feature.column in model.features
        )
        yield UnitLeverageRows(
            get_row_labels(model.dataset.roles, rows),
            level="warning" if untested else "note",
            columns=untested,
            rows=tuple(map(get_row_number, rows)),
            leads=len(untested) == len(context.features) > 0,
        )


def _diagnose_rows(context: CheckContext, indices: np.ndarray, is_influential: bool) -> FlaggedRows:
    """Return the diagnostic for the extreme rows at `indices`."""
    rows = context.extreme_rows.batch.row_ids[indices].tolist()
    diagnostic = FlaggedRows(get_row_labels(context.fit.dataset.roles, rows), rows=tuple(map(get_row_number, rows)))
    if not context.extreme_rows.needs_refit(indices):
        return diagnostic
    refit = _refit_without_rows(context, indices, is_influential)
    leads = len(rows) <= MAX_NAMED_ROWS and is_influential and refit.invalidates_results
    return replace(diagnostic, refit=refit, level="warning" if refit.is_material else "note", leads=leads)


def _refit_without_rows(context: CheckContext, indices: np.ndarray, is_influential: bool) -> RefitComparison:
    model = context.fit
    refit = context.extreme_rows.refit_without(indices)
    if refit and not np.ptp(refit.outcome):  # the rows contained the only events
        return RefitComparison(is_possible=False)
    if not is_testable(refit):
        return RefitComparison(is_possible=bool(refit), is_perfect_fit=bool(refit))
    verdict_changes, tester = context.compare_verdicts(refit)
    shifts = []
    for feature in context.features if is_influential else ():
        if (
            feature.verdict == "matters"
            and feature.column in refit.features
            and len(model.design.get_column_indices([feature.column.index])) == 1
        ):
            refit_effect = np.diff(
                tester.predictor.average_over_grid(feature.column, np.array(feature.effect.values)).means
            )[0]
            shifts.append((abs(refit_effect / feature.effect.contrast.amount - 1), feature.name))
    max_shift = max((shift for shift in shifts if shift[0] > thresholds.WARNING_EFFECT_SHIFT), default=None)
    return RefitComparison(
        verdict_changes=verdict_changes,
        r_squared=(model.r_squared, refit.r_squared),
        effect_shift=max_shift,
        has_lost_significance=indices is context.extreme_rows.outlier_indices
        and any(feature.is_outlier_dependent for feature in context.features),
    )


def _find_extreme_value(model: InSampleFit, extremes: Batch, index: int) -> ExtremeValue | None:
    for column in (column for column in model.features if column.kind == "number"):
        value = extremes.values[column.index][index]
        low, high = np.quantile(model.dataset.sample.values[column.index], [0.05, 0.95], method="nearest")
        if max(low - value, value - high) > thresholds.EXTREME_VALUE_RANGES * (high - low) > 0:
            return ExtremeValue(column.name, *map(column.format_value, (value, low, high)))
    return None
