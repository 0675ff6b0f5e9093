"""Findings and check statuses. They are data, because a report's recipient never sees a Python warning."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from olsreport.markup import FlatText, build_text, strip_markup

type Severity = Literal["note", "warning"]

VERDICTS = ("matters", "small", "overlapping", "weak", "negligible", "untestable")
MAX_LISTED_ROWS = 1000


@dataclass(frozen=True)
class Check:
    """The declaration of a finding code, and of how the report presents it."""

    code: str
    priority: int
    """The sort key among findings of one severity; the lowest comes first."""
    section: Literal["trust", "data"] | None = "trust"
    """The key of the section that lists the findings; None if another section already states them."""
    passed_text: str = ""
    """The sentence shown if the check passes. If empty, only the JSON result has the status."""
    skipped_name: str = ""
    """The noun phrase under which the check is listed if it is skipped."""
    is_pinned: bool = False
    """Whether its warnings take precedence for the first screen's limited space."""
    preempts_answers: bool = False
    """Whether a leading finding replaces even the answer to a question option, such as `--focus`."""


@dataclass(frozen=True)
class CheckStatus:
    check: Check
    status: Literal["found", "passed", "skipped"]
    reason: str | None = None
    """The first finding's headline, or the reason for skipping."""


@dataclass(frozen=True)
class Finding:
    code: str
    level: Severity
    headline: FlatText
    """One self-contained sentence, for the first screen."""
    detail: FlatText = ""
    """Whether any conclusion changes, and what to do. A final sentence that ends in a colon introduces `remedy`."""
    columns: tuple[str, ...] = ()
    rows: tuple[int, ...] = ()
    remedy: Mapping[str, Any] | None = None
    """The option overrides for a run that resolves the finding."""
    leads: bool = False
    """Whether the finding invalidates the results, and so becomes the report's headline."""

    def attribute_to_file(self, file_name: str) -> Finding:
        """Return a copy attributed to `file_name`, an input other than the main data."""
        return replace(self, headline=build_text(t"In {file_name}: {self.headline}"), rows=())

    @property
    def message(self) -> str:
        return strip_markup(t"{self.headline} {self.detail}").strip()
