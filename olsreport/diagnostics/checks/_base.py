"""The types that a check module returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from olsreport.findings import Finding, Severity
from olsreport.markup import Text, build_text
from olsreport.results.formatter import Formatter

type Message = tuple[Text, Text]
"""The `headline` and `detail` of a `Finding`."""


@dataclass(frozen=True, kw_only=True)
class Diagnostic(ABC):
    """A detected problem. These fields are copied to its `Finding`; a subclass adds those that its message needs."""

    level: Severity = "note"
    columns: tuple[str, ...] = ()
    rows: tuple[int, ...] = ()
    remedy: Mapping[str, Any] | None = None
    leads: bool = False

    @abstractmethod
    def render_message(self, formatter: Formatter) -> Message: ...

    def build_finding(self, code: str, formatter: Formatter) -> Finding:
        headline, detail = map(build_text, self.render_message(formatter))
        return Finding(code, self.level, headline, detail, self.columns, self.rows, self.remedy, self.leads)


class SkipReason(StrEnum):
    """Common reasons for skipping a check."""

    PERFECT_FIT = "the fit is exact"
    FEW_ROWS = "there are too few rows"
    FORMULA = "the formula fixes the model's shape"
    NO_INTERCEPT = "the model has no intercept"
    ONE_COLUMN = "there are fewer than two columns"
    MANY_LEVELS = "a column has too many levels to try in this way, though nothing was found among the others"
    SEPARATION = "straight lines already tell the outcomes apart without exception"
    FAMILY = "it does not apply to rates and counts"
    NO_TIME = "no column orders the rows in time"
    NO_SERIES = "the rows are not modelled as a series with even steps"
    NO_LOG = "the target is not a positive amount with a wide range"
    NO_FORECASTS = "no forecasts were asked for"
    NOT_APPLICABLE = "it does not apply to this table and these options"


@dataclass(frozen=True)
class CheckResult:
    code: str
    diagnostics: Sequence[Diagnostic] = ()
    skip_reason: str | None = None
    """The reason for skipping: a `SkipReason`, or any other clause. Ignored if `diagnostics` is not empty."""
