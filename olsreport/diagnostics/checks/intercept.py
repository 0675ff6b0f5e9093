"""Check whether the data contradicts a fit through the origin."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from olsreport.diagnostics import thresholds
from olsreport.diagnostics.checks._base import CheckResult, Diagnostic, Message, SkipReason
from olsreport.diagnostics.checks._phrases import format_verdict_changes
from olsreport.diagnostics.context import CheckContext
from olsreport.diagnostics.verdicts import filter_significance_changes
from olsreport.estimation.in_sample import fit_in_sample
from olsreport.findings import Check
from olsreport.formatting import format_number, mark_name
from olsreport.inference.summary import tabulate_coefficients
from olsreport.results.formatter import Formatter

CHECKS = (Check("no-intercept", 160),)


@dataclass(frozen=True)
class NoIntercept(Diagnostic):
    intercept: float | None = None
    """The estimate in a refit with an intercept, if it is significant."""
    verdict_changes: Sequence[tuple[str, str, str]] = ()
    """The verdicts that the refit changes: column name, old verdict and new verdict."""

    def render_message(self, formatter: Formatter) -> Message:
        response = mark_name(formatter.result.baseline_model.response)
        headline = t"The model has no intercept: it assumes that {response} is zero when every column is."
        if self.intercept is None:
            return headline, "The data does not contradict that."
        changes = t" Including it moves {format_verdict_changes(self.verdict_changes)}." if self.verdict_changes else ""
        return headline, (
            t"The data contradicts that (the intercept would be {format_number(self.intercept)}), "
            t"which distorts the effects.{changes}"
        )


def detect_problems(context: CheckContext) -> Iterator[CheckResult]:
    if context.fit.spec.has_intercept:
        yield CheckResult("no-intercept", skip_reason=SkipReason.NOT_APPLICABLE)
    else:
        yield CheckResult("no-intercept", list(_test_intercept(context)))


def _test_intercept(context: CheckContext) -> Iterator[Diagnostic]:
    model, options = context.fit, context.fit.dataset.options
    refit = fit_in_sample(model.dataset, replace(model.spec, has_intercept=True))
    if not refit:
        yield NoIntercept()
        return
    if len(refit.solution.kept_indices) == len(model.solution.kept_indices):
        return  # dummy variables or a constant column already span the intercept
    term_names = [regressor.name for regressor in refit.design.regressors]
    intercept = tabulate_coefficients(refit.estimate, term_names, options.alpha)[0]
    if not (intercept.p_value < options.alpha or intercept.robust_p_value < options.alpha):
        yield NoIntercept()
        return
    yield NoIntercept(
        intercept.estimate,
        filter_significance_changes(context.compare_verdicts(refit)[0]),
        level="warning",
        remedy={"no_intercept": False} if options.no_intercept else None,
        leads=model.solution.rss > thresholds.SEVERE_RSS_RATIO * refit.solution.rss,
    )
