"""Checks for curvature, interactions and a log response: a note if the model includes them, and a warning if not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from olsreport.diagnostics import thresholds
from olsreport.diagnostics.checks._base import CheckResult, Diagnostic, Message, SkipReason
from olsreport.diagnostics.context import CheckContext
from olsreport.findings import Check
from olsreport.formatting import join_marked_names, mark_name
from olsreport.markup import join_text
from olsreport.results.formatter import Formatter
from olsreport.selection.selector import SearchResult

CHECKS = (
    Check(
        "log-scale",
        170,
        passed_text="Percentages would not predict clearly better than amounts.",
        skipped_name="working in percentages",
    ),
    Check("curvature", 180, passed_text="No curve would predict clearly better.", skipped_name="curves"),
    Check(
        "interaction",
        190,
        passed_text="No column's effect clearly depends on another.",
        skipped_name="effects that depend on another column",
    ),
)
_SKIP_REASONS = {
    "exact": SkipReason.PERFECT_FIT,
    "formula": SkipReason.FORMULA,
    "separation": SkipReason.SEPARATION,
    "no-intercept": SkipReason.NO_INTERCEPT,
    "few-rows": SkipReason.FEW_ROWS,
}


@dataclass(frozen=True)
class Misspecification(Diagnostic):
    kind: str
    """`curve`, `interaction` or `log`."""
    terms: Sequence[tuple[str, ...]]
    """The column names of each term."""
    is_applied: bool
    loo_errors: tuple[float, float]
    """The out-of-sample errors of the linear model and of the best model of the search."""

    def render_message(self, formatter: Formatter) -> Message:
        target = formatter.target
        pairs = (t"from {mark_name(term[0])} to {target} depends on {mark_name(term[-1])}" for term in self.terms[:3])
        headline = {
            "curve": t"The link from {join_marked_names(self.columns)} to {target} is not a straight line.",
            "interaction": t"The link {join_text('; the one ', pairs)}.",
            "log": t"The data fits better when changes in {target} are taken as percentages, not fixed amounts.",
        }[self.kind]
        if self.is_applied:
            return headline, "The model allows for that."
        before, after = (formatter.format_magnitude(error, 3) for error in self.loo_errors)
        verb = "raise" if self.loo_errors[1] > self.loo_errors[0] else "cut"
        gain = f"Allowing for the data's shape would {verb} the typical miss from {before} to {after}."
        if self.remedy:
            caution = "This report keeps to straight lines, so its effects and forecasts may mislead."
            return headline, f"{caution} {gain} To allow for it:"
        return headline, f"There are too few rows to fit that safely, so the straight line may mislead. {gain}"


def detect_problems(context: CheckContext) -> Iterator[CheckResult]:
    search = context.search
    if not isinstance(search, SearchResult):
        yield from (CheckResult(check.code, skip_reason=_SKIP_REASONS[search]) for check in CHECKS)
        return
    terms = [
        tuple(column.name for column in term.columns)
        for term in [*search.functional_form.log_terms, *search.functional_form.terms]
    ]
    curves, interactions = [term for term in terms if len(term) == 1], [term for term in terms if len(term) > 1]
    log_terms = (
        [(search.best_fit.spec.response.column.name,)]
        if search.best_fit.spec.family != search.linear_fit.spec.family
        else []
    )
    untried_reason = SkipReason.MANY_LEVELS if search.functional_form.has_untested_interactions else None
    yield CheckResult("curvature", _build_diagnostics(context, search, "curve", curves))
    yield CheckResult(
        "interaction",
        _build_diagnostics(context, search, "interaction", interactions),
        SkipReason.ONE_COLUMN if len(context.fit.features) < 2 else untried_reason,
    )
    yield CheckResult(
        "log-scale",
        _build_diagnostics(context, search, "log", log_terms),
        None if search.has_tried_log else SkipReason.NO_LOG,
    )


def _build_diagnostics(
    context: CheckContext, search: SearchResult, kind: str, terms: Sequence[tuple[str, ...]]
) -> list[Diagnostic]:
    if not terms:
        return []
    errors = search.linear_fit.loo_error, search.best_fit.loo_error
    diagnostic = Misspecification(
        kind,
        terms,
        search.is_applied,
        errors,
        level="note" if search.is_applied else "warning",
        columns=tuple(dict.fromkeys(name for term in terms for name in term)),
        remedy={"plain": False} if context.fit.dataset.options.plain and search.has_enough_rows else None,
        leads=not search.is_applied and errors[1] < thresholds.SEVERE_ERROR_RATIO * errors[0],
    )
    return [diagnostic]
