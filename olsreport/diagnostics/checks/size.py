"""Checks on the number of rows, of clusters, and of rows in each level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from olsreport.diagnostics import thresholds
from olsreport.diagnostics.checks._base import CheckResult, Diagnostic, Message, SkipReason
from olsreport.diagnostics.checks._phrases import format_labeled_rows
from olsreport.diagnostics.context import CheckContext
from olsreport.diagnostics.row_labels import RowLabel, get_row_labels
from olsreport.findings import Check
from olsreport.formatting import (
    capitalize_first,
    format_count,
    format_plural_count,
    join_list,
    mark_name,
    quote_text,
    select_plural,
)
from olsreport.io.blocks import get_row_number
from olsreport.results.formatter import Formatter

CHECKS = (
    Check("few-rows", 120, passed_text="There are enough rows for this many columns."),
    Check("few-clusters", 200),
    Check("rare-level", 260, passed_text="No group is too rare to estimate."),
)


@dataclass(frozen=True)
class FewRows(Diagnostic):
    row_count: int
    slope_count: int
    recommended_count: int
    """The recommended row count."""

    def render_message(self, formatter: Formatter) -> Message:
        quantifier = "very few" if self.level == "warning" else "few"
        return (
            f"{format_count(self.row_count, 'row')} are {quantifier} for {format_count(self.slope_count, 'effect')}.",
            "Only strong links can show, and the fit flatters itself: go by the miss on unseen rows. "
            f"About {self.recommended_count:,} rows, or fewer columns, would be steadier.",
        )


@dataclass(frozen=True)
class FewClusters(Diagnostic):
    cluster_count: int

    def render_message(self, formatter: Formatter) -> Message:
        return (
            t"{mark_name(self.columns[0])} has only {self.cluster_count} groups, "
            t"which is few for clustered standard errors.",
            f"Below about {thresholds.RECOMMENDED_CLUSTERS} the usual ones run low. "
            "The verdicts use a more cautious kind, so only strong links show.",
        )


@dataclass(frozen=True)
class RareLevels(Diagnostic):
    levels: Sequence[tuple[str, str, int]]
    """The column name, level and row count of each rare level."""
    singleton_rows: Sequence[RowLabel]
    """The rows of the singleton levels."""

    def render_message(self, formatter: Formatter) -> Message:
        levels = (
            t"{mark_name(name)} {quote_text(label)} ({format_count(size, 'row')})" for name, label, size in self.levels
        )
        detail = "The estimates for such groups are rough. Merging them with similar groups would steady them."
        if count := len(self.rows):
            subject_phrase = capitalize_first(format_labeled_rows(self.singleton_rows, count))
            predicate = select_plural(count, "is alone in its group, and is", "are each alone in a group, and are")
            detail = f"{subject_phrase} {predicate} left out of that column's test. {detail}"
        groups = format_plural_count(len(self.levels), "group has", "groups have")
        return t"{groups} very few rows: {join_list(levels, 3)}.", detail


def detect_problems(context: CheckContext) -> Iterator[CheckResult]:
    yield from (_check_row_count(context), _check_cluster_count(context), _check_level_counts(context))


def _check_row_count(context: CheckContext) -> CheckResult:
    model, row_count = context.fit, context.fit.dataset.observation_count
    control_count = sum(len(term.regressor_names) for term in model.spec.terms if not term.columns)
    slope_count = max(len(model.solution.kept_indices) - model.spec.has_intercept - control_count, 1)
    recommended_count = thresholds.RECOMMENDED_ROWS_PER_SLOPE * slope_count
    is_severe = (
        row_count < thresholds.MIN_ROWS_PER_SLOPE * slope_count or model.solution.df < thresholds.MIN_RESIDUAL_DF
    )
    diagnostic = FewRows(row_count, slope_count, max(recommended_count, 20), level="warning" if is_severe else "note")
    return CheckResult("few-rows", [diagnostic] if is_severe or row_count < recommended_count else [])


def _check_cluster_count(context: CheckContext) -> CheckResult:
    if not (column := context.fit.dataset.roles.cluster):
        return CheckResult("few-clusters", skip_reason=SkipReason.NOT_APPLICABLE)
    count = context.fit.estimate.residual_summary.group_count
    diagnostic = FewClusters(
        count, level="warning" if count < thresholds.MIN_RELIABLE_CLUSTERS else "note", columns=(column.name,)
    )
    return CheckResult("few-clusters", [diagnostic] if count < thresholds.RECOMMENDED_CLUSTERS else [])


def _check_level_counts(context: CheckContext) -> CheckResult:
    model, extremes = context.fit, context.fit.estimate.residual_summary.extreme_batch
    level_counts, rare_levels, is_singleton = (
        model.dataset.row_selection.level_counts,
        [],
        np.zeros(len(extremes), bool),
    )
    factors = [
        column
        for column in model.features
        if column.index in level_counts and model.design.terms_by_feature[column.index]
    ]
    for column in factors:
        counts = level_counts[column.index]
        is_singleton |= counts[extremes.values[column.index].astype(np.intp)] == 1
        rare_levels += [
            (column.name, column.levels.names[code], count)
            for code, count in enumerate(counts.tolist())
            if 0 < count < thresholds.MIN_LEVEL_ROWS
        ]
    rows = extremes.row_ids[is_singleton].tolist()
    diagnostic = RareLevels(
        sorted(rare_levels, key=lambda level: level[2]),
        get_row_labels(model.dataset.roles, rows),
        columns=tuple(dict.fromkeys(name for name, _, _ in rare_levels)),
        rows=tuple(map(get_row_number, rows)),
    )
    return CheckResult(
        "rare-level", [diagnostic] if rare_levels else [], None if factors else SkipReason.NOT_APPLICABLE
    )
