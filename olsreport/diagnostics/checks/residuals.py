"""Checks for heteroskedastic and non-normal residuals."""

from collections.abc import Iterator
from dataclasses import dataclass

from scipy import special

from olsreport.diagnostics import thresholds
from olsreport.diagnostics.checks._base import CheckResult, Diagnostic, Message, SkipReason
from olsreport.diagnostics.context import CheckContext
from olsreport.findings import Check
from olsreport.formatting import format_number, join_list, join_marked_names, mark_name
from olsreport.markup import Text
from olsreport.postestimation.conformal import MIN_CONFORMAL_DF
from olsreport.postestimation.variance_function import FITTED_KEY, MIN_VARIANCE_ROWS, VarianceFunction
from olsreport.results.formatter import Formatter

CHECKS = (
    Check(
        "unequal-variance",
        280,
        passed_text="The misses are about equally wide throughout.",
        skipped_name="the spread of the misses",
    ),
    Check(
        "non-normal",
        290,
        passed_text="The misses are close enough to a bell curve.",
        skipped_name="the shape of the misses",
    ),
)


@dataclass(frozen=True)
class Heteroskedasticity(Diagnostic):
    std_ratio: float
    depends_on_fitted: bool
    """Whether the variance also depends on the fitted value."""
    is_adjusted: bool
    overstated_names: tuple[str, ...]

    def render_message(self, formatter: Formatter) -> Message:
        covariates: list[Text] = [t"the expected {formatter.target}"] if self.depends_on_fitted else []
        covariates += map(mark_name, self.columns)
        headline = (
            t"The model's misses are about {format_number(self.std_ratio, 2)} times as wide in some rows as in others, "
            t"depending on {join_list(covariates)}."
        )
        if not self.is_adjusted:
            return headline, "With classical standard errors the verdicts do not allow for it. This does:"
        caveat = t" The usual p-values do not, and would overstate {join_marked_names(self.overstated_names)}."
        return headline, t"The verdicts and forecast ranges here allow for it.{caveat if self.overstated_names else ''}"


@dataclass(frozen=True)
class NonNormality(Diagnostic):
    skewness: float
    """Zero if the residuals are heavy-tailed but symmetric."""
    has_few_rows: bool
    has_empirical_intervals: bool
    """Whether the prediction intervals use empirical quantiles."""

    def render_message(self, formatter: Formatter) -> Message:
        headline = "The model's misses include a few very large ones."
        if self.skewness:
            side = "above" if self.skewness > 0 else "below"
            headline = f"The model's misses are lopsided: the large ones mostly lie {side} what it expects."
        detail = (
            "With this few rows, read borderline verdicts with care."
            if self.has_few_rows
            else "With this many rows the verdicts are not affected."
        )
        return headline, detail + " The forecast ranges follow that shape." * self.has_empirical_intervals


def detect_problems(context: CheckContext) -> Iterator[CheckResult]:
    model, skip_reason = context.fit, None
    if model.solution.is_perfect_fit or model.spec.family.is_discrete:
        skip_reason = SkipReason.PERFECT_FIT if model.solution.is_perfect_fit else SkipReason.FAMILY
    elif model.dataset.observation_count < MIN_VARIANCE_ROWS:
        skip_reason = SkipReason.FEW_ROWS
    diagnostics = (
        [_diagnose_heteroskedasticity(context, context.variance_function)] if context.variance_function else []
    )
    yield CheckResult("unequal-variance", diagnostics, skip_reason)
    normality_skip_reason = skip_reason or (
        None if model.spec.family.is_linear else "the model assumes no shape for them"
    )
    diagnostics = [] if normality_skip_reason else list(_detect_non_normality(context))
    yield CheckResult("non-normal", diagnostics, normality_skip_reason)


def _diagnose_heteroskedasticity(context: CheckContext, variance: VarianceFunction) -> Diagnostic:
    columns, is_classical = (
        context.fit.dataset.roles.required_columns,
        context.fit.spec.error_structure.covariance_type == "classical",
    )
    names = tuple(columns[covariate.index].name for covariate in variance.covariates if covariate.index != FITTED_KEY)
    overstated = (
        feature
        for feature in context.find_overstated_features("classical_p_value")
        if feature not in context.find_overstated_features("ols_p_value")
    )
    return Heteroskedasticity(
        variance.std_ratio,
        len(names) < len(variance.covariates),
        not is_classical,
        tuple(feature.name for feature in overstated),
        level="warning" if is_classical and variance.p_value < thresholds.HETEROSKEDASTICITY_ALPHA else "note",
        columns=names,
        remedy={"se": None} if is_classical else None,
    )


def _detect_non_normality(context: CheckContext) -> Iterator[Diagnostic]:
    solution, residuals = context.fit.solution, context.fit.estimate.residual_summary
    is_skewed, is_heavy_tailed = (
        abs(residuals.skewness) > thresholds.MAX_SKEWNESS,
        residuals.kurtosis > thresholds.MAX_EXCESS_KURTOSIS,
    )
    jarque_bera = solution.observation_count / 6 * (residuals.skewness**2 + residuals.kurtosis**2 / 4)
    if (is_skewed or is_heavy_tailed) and special.chdtrc(2, jarque_bera) < thresholds.NORMALITY_ALPHA:
        yield NonNormality(
            residuals.skewness * is_skewed, solution.df < thresholds.MIN_ASYMPTOTIC_DF, solution.df >= MIN_CONFORMAL_DF
        )
