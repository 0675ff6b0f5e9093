"""Checks on predictions for new rows and on forecasts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from olsreport.diagnostics.checks._base import CheckResult, Diagnostic, Message, SkipReason
from olsreport.diagnostics.checks._phrases import select_pronoun
from olsreport.diagnostics.context import CheckContext
from olsreport.findings import MAX_LISTED_ROWS, Check, Severity
from olsreport.formatting import select_plural
from olsreport.io.blocks import get_row_number
from olsreport.results.formatter import Formatter
from olsreport.results.predictions import Backtest
from olsreport.results.sentences import describe_backtest

CHECKS = (
    Check("weak-forecast", 100, is_pinned=True),
    Check("extrapolation", 210, is_pinned=True),
    Check("no-forecast", 220, is_pinned=True),
    Check("negative-forecast", 230, is_pinned=True),
)


@dataclass(frozen=True)
class FlaggedPredictions(Diagnostic):
    code: str
    """The finding code."""
    flagged_count: int
    row_count: int

    def render_message(self, formatter: Formatter) -> Message:
        count, total = self.flagged_count, self.row_count
        subject_phrase = f"{count:,} of the {total:,} forecasts"
        if count == total:
            subject_phrase = {1: "The forecast", 2: "Both forecasts"}.get(total, f"All {total:,} forecasts")
        if self.code == "extrapolation":
            return (
                f"{subject_phrase} {select_plural(count, 'lies', 'lie')} outside anything recorded: "
                f"do not plan on {select_pronoun(count)}.",
                "Nothing in the data shows that the pattern holds out there.",
            )
        if self.code == "no-forecast":
            return f"{subject_phrase} could not be made, for a gap or a value that the data does not have.", ""
        headline = t"{subject_phrase} would reach below zero, which {formatter.target} never does in the data."
        if formatter.result.options.plain:
            return headline, "A straight line fits badly near zero."
        return headline, f"{select_plural(count, 'It is', 'They are')} given as zero."


@dataclass(frozen=True)
class WeakForecast(Diagnostic):
    backtest: Backtest

    def render_message(self, formatter: Formatter) -> Message:
        return describe_backtest(formatter, self.backtest), ""


def detect_problems(context: CheckContext) -> Iterator[CheckResult]:
    if not (forecasts := context.predictions):
        yield from (CheckResult(check.code, skip_reason=SkipReason.NO_FORECASTS) for check in CHECKS)
        return
    is_negative = np.zeros(len(forecasts.row_ids), bool)
    for index, warnings in forecasts.warnings.items():
        is_negative[index] = warnings[-1].kind.startswith("negative")
    negative_level: Severity = "warning" if (is_negative & (forecasts.estimate <= 0)).any() else "note"
    masks: list[tuple[str, np.ndarray, Severity]] = [
        ("extrapolation", forecasts.extrapolation, "warning"),
        ("no-forecast", np.isnan(forecasts.estimate), "warning"),
        ("negative-forecast", is_negative, negative_level),
    ]
    for code, mask, level in masks:
        if rows := tuple(map(get_row_number, forecasts.row_ids[mask][:MAX_LISTED_ROWS])):
            yield CheckResult(code, [FlaggedPredictions(code, int(mask.sum()), len(mask), level=level, rows=rows)])
    backtest = forecasts.backtest
    diagnostics = [WeakForecast(backtest, level="warning")] if backtest and backtest.is_weak else []
    yield CheckResult("weak-forecast", diagnostics, None if backtest else SkipReason.NO_SERIES)
