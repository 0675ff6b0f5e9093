"""Select the nonlinear terms and interactions of a model."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from olsreport.design.feature_sample import ROWS_PER_DF
from olsreport.design.spec import ModelSpec
from olsreport.design.terms.base import LinearTerm, Term
from olsreport.design.terms.curves import Log
from olsreport.estimation.in_sample import InSampleFit, fit_in_sample
from olsreport.inference.dependence import run_inference
from olsreport.preprocessing.grouping import PERIOD_KEY
from olsreport.preprocessing.semantics import is_calendar_column
from olsreport.selection.candidates import (
    CandidateFeature,
    build_shortlist,
    has_too_many_levels,
    list_column_terms,
    rank_candidate_features,
)
from olsreport.selection.forward import Candidate, SelectionRule, select_forward
from olsreport.selection.workspace import Workspace, build_period_level, build_row_level

ROWS_PER_ADDED_TERM, MIN_TERM_LIMIT, MAX_TERM_LIMIT = 100, 6, 10
MIN_SEARCH_ROWS = 30  # to add a nonlinear term
MAX_SHORTLIST_ROUNDS = 3  # if the candidates do not all fit in memory
MIN_LOO_GAIN = 0.02  # relative to the linear model; a small table needs 1 / sqrt(row count)
CONFIRMATION_ALPHA = 0.01
DECISIVE_BIC_DECREASE = 30  # no linear data gives this, and ignoring it would make a verdict wrong


@dataclass(frozen=True)
class FunctionalForm:
    terms: list[Term] = field(default_factory=list)
    has_untested_interactions: bool = False
    """Whether a feature has too many levels to be tested in an interaction."""
    log_terms: list[Term] = field(default_factory=list)
    """The terms that replace linear terms under the log link."""


def select_functional_form(model: InSampleFit) -> FunctionalForm:
    """Return the nonlinear terms and interactions that improve `model`, whose dataset must be in memory."""
    workspace = Workspace.from_level(build_row_level(model))
    if not (features := rank_candidate_features(workspace)):
        return FunctionalForm()
    base, terms, selected_slots, family_size = workspace.base, list[Term](), set[Hashable](), 0
    max_terms = int(np.clip(workspace.row_count // ROWS_PER_ADDED_TERM, MIN_TERM_LIMIT, MAX_TERM_LIMIT))
    for _ in range(MAX_SHORTLIST_ROUNDS):
        shortlist = build_shortlist(workspace, features, selected_slots)
        family_size = max(family_size, shortlist.family_size)
        selected, projection = select_forward(
            workspace, shortlist.candidates, SelectionRule(max_terms - len(terms), family_size)
        )
        workspace = workspace.replace_base(projection)
        terms += [candidate.term for candidate in selected]
        selected_slots |= {candidate.slot for candidate in selected}
        if shortlist.is_complete or not selected or len(terms) >= max_terms:
            break
    loo_gain = 1 - np.sqrt(np.nansum(workspace.base.loo_residuals**2) / np.nansum(base.loo_residuals**2))
    bic_decrease = workspace.base.df * np.log(base.rss / np.float64(workspace.base.rss)) - (
        base.df - workspace.base.df
    ) * np.log(workspace.row_count)
    is_decisive = bic_decrease > DECISIVE_BIC_DECREASE + len(terms) * np.log(family_size + 1)
    is_improvement = loo_gain > max(MIN_LOO_GAIN, workspace.row_count**-0.5) or is_decisive
    terms = (terms if is_improvement else []) + _select_between_period_curves(model, features)
    searched_columns = [feature.term.column for feature in features]
    has_unsearched_grouping = any(
        grouping.feature and grouping.feature not in searched_columns for grouping in model.spec.fixed_effects
    )
    return FunctionalForm(terms, has_unsearched_grouping or any(map(has_too_many_levels, features)))


def _select_between_period_curves(model: InSampleFit, features: list[CandidateFeature]) -> list[Term]:
    """Return nonlinear terms for the `features` common to all units, which period effects absorb at row level."""
    keys = [grouping.key for grouping in model.spec.fixed_effects]
    if (
        not model.fixed_effects
        or PERIOD_KEY not in keys
        or not (level := build_period_level(model))
        or level.solution.observation_count < MIN_SEARCH_ROWS
    ):
        return []
    is_period_constant = model.fixed_effects.find_constant_within(keys.index(PERIOD_KEY))
    period_features = [
        feature
        for feature in features
        if feature.is_numeric
        and is_period_constant[model.design.indices_by_term[feature.term]].all()
        and not is_calendar_column(feature.term.column)
    ]
    values, max_width = model.dataset.sample.values, level.solution.observation_count / ROWS_PER_DF
    curves = [
        (feature.index, term)
        for feature in period_features
        for term in feature.propose_curves(list_column_terms())
        if len(term.regressor_names) < max_width
    ]
    candidates = [Candidate(slot, term, term.compute_basis(values)) for slot, term in curves]
    selected = (
        select_forward(Workspace.from_level(level), candidates, SelectionRule(MIN_TERM_LIMIT, len(candidates), True))[0]
        if candidates
        else []
    )
    return [candidate.term for candidate in selected]


def filter_significant_terms(model: InSampleFit, terms: list[Term]) -> list[Term]:
    """Return the `terms` that pass the verdicts' Wald tests, which allow heteroskedasticity and autocorrelation."""
    covariance_set = run_inference(model).covariance_set
    tests = (
        covariance_set.run_wald_test(model.design.indices_by_term[term], model.compute_robust_df(term))
        for term in terms
    )
    return [term for term, test in zip(terms, tests, strict=True) if not test.p_value > CONFIRMATION_ALPHA]


def drop_redundant_linear_terms(model: InSampleFit) -> InSampleFit:
    """Return `model` without linear terms that add nothing to their column's log, as under constant elasticity."""
    solution, spec = model.solution, model.spec
    logged_indices = {term.column.index for term in spec.terms if isinstance(term, Log)}
    logged_indices -= {column.index for term in spec.terms if len(term.columns) > 1 for column in term.columns}
    redundant_terms = []
    for term in (term for term in spec.terms if isinstance(term, LinearTerm) and term.column.index in logged_indices):
        [index] = model.design.indices_by_term[term]
        if (
            solution.centered_coefficients[index] ** 2
            < 3 * solution.variance * solution.basis[index] @ solution.basis[index]
        ):
            redundant_terms.append(term)
    reduced_spec: ModelSpec = replace(spec, terms=tuple(term for term in spec.terms if term not in redundant_terms))
    return (fit_in_sample(model.dataset, reduced_spec) if redundant_terms else None) or model
