"""Checks on what a row is: an exposure, trials or a frequency, a line of a larger unit, or a censored duration."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from olsreport.diagnostics.checks._base import CheckResult, Diagnostic, Message, SkipReason
from olsreport.diagnostics.context import CheckContext
from olsreport.findings import Check
from olsreport.formatting import format_exact, join_marked_names, mark_name
from olsreport.io.name_patterns import tokenize_name
from olsreport.preprocessing.column_names import has_two_values
from olsreport.preprocessing.semantics import is_binary_column
from olsreport.results.formatter import Formatter

CHECKS = (Check("censored", 25), Check("row-meaning", 295, "data"))
_DURATION_WORDS = frozenset(
    ["time", "duration", "days", "weeks", "months", "years", "futime", "survtime", "lifetime", "tenure"]
)
_EVENT_WORDS = frozenset(
    [
        "status",
        "event",
        "cens",
        "censor",
        "censored",
        "death",
        "died",
        "dead",
        "fustat",
        "failed",
        "failure",
        "relapse",
        "churn",
        "churned",
    ]
)


@dataclass(frozen=True)
class WeightColumn(Diagnostic):
    option: str
    is_inferred: bool
    observation_count: int

    def render_message(self, formatter: Formatter) -> Message:
        name, target = mark_name(self.columns[0]), mark_name(formatter.result.target.column.name)
        headlines = {
            "exposure": t"The results are about {target} for each unit of {name}.",
            "trials": t"{target} counts successes out of {name}, and the results are about their rate.",
            "frequency": t"Each row stands for {name} identical cases, {self.observation_count:,} in all.",
        }
        return headlines[self.option], "We assumed so from that column's name and values." * self.is_inferred


@dataclass(frozen=True)
class ObservationUnit(Diagnostic):
    unit_count: int

    def render_message(self, formatter: Formatter) -> Message:
        name = join_marked_names(self.columns)
        return (
            t"{formatter.target} never varies among the rows with the same {name}.",
            t"So the evidence is that of the {self.unit_count:,} values of {name}, and the tests count each once.",
        )


@dataclass(frozen=True)
class CensoredDuration(Diagnostic):
    def render_message(self, formatter: Formatter) -> Message:
        return (
            t"{formatter.target} looks like a duration that is cut short "
            t"where {mark_name(self.columns[0])} has not yet happened.",
            "Those rows are censored: their true durations are longer, so effects on the recorded ones can mislead. "
            "To model how soon the event comes:",
        )


def detect_problems(context: CheckContext) -> Iterator[CheckResult]:
    dataset = context.fit.dataset
    diagnostics: list[Diagnostic] = [
        WeightColumn(option, not getattr(dataset.options, option), dataset.observation_count, columns=(column.name,))
        for option, column in dataset.roles.weight_columns.items()
        if option != "weights"
    ]
    if (unit := dataset.observation_unit) and unit.columns:
        diagnostics.append(ObservationUnit(unit.group_count, columns=tuple(column.name for column in unit.columns)))
    yield CheckResult("row-meaning", diagnostics)
    target = dataset.roles.target
    is_duration = (
        target.kind == "number"
        and target.value_range[0] >= 0
        and not is_binary_column(target)
        and bool(_DURATION_WORDS & set(tokenize_name(target.name)))
    )
    yield CheckResult(
        "censored",
        list(_detect_censoring(context)) if is_duration else [],
        None if is_duration else SkipReason.NOT_APPLICABLE,
    )


def _detect_censoring(context: CheckContext) -> Iterator[Diagnostic]:
    roles = context.fit.dataset.roles
    events = (
        column
        for column in roles.table.columns
        if has_two_values(column) and tokenize_name(column.name)[-1] in _EVENT_WORDS
    )
    # Only a bare "status" is an event's: "marital status" is not.
    if event := next(
        (
            column
            for column in events
            if len(tokenize_name(column.name)) == 1 or tokenize_name(column.name)[-1] != "status"
        ),
        None,
    ):
        remedy: dict[str, Any] = {"target": event.name, "exposure": roles.target.name, "formula": None}
        if tokenize_name(event.name)[-1] == "censored":
            remedy["positive"] = event.levels.names[0] if event.levels.names else format_exact(event.value_range[0])
        yield CensoredDuration(level="warning", columns=(event.name,), remedy=remedy)
