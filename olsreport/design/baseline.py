"""Builds the baseline model's spec: a linear term or dummies for each feature, or else the user's formula."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from olsreport.design.error_structure import ErrorStructure
from olsreport.design.spec import ModelSpec, Response
from olsreport.design.terms.base import Dummies, LinearTerm, Term
from olsreport.design.terms.computed import compute_terms, is_bare_column
from olsreport.errors import InputError
from olsreport.formatting import quote_text
from olsreport.io import limits
from olsreport.io.table import Column
from olsreport.preprocessing.dataset import Dataset
from olsreport.preprocessing.formula import Formula, find_column_indices
from olsreport.preprocessing.grouping import build_grouping, encode_as_category
from olsreport.preprocessing.row_selection import RowSelection, Values

MAX_COEFFICIENTS = 3_000  # the Gram matrix's size is quadratic in this, and its factorization time cubic
MIN_ABSORBED_LEVELS = 100  # with fixed effects, each dummy costs as much as a dense column


def _has_intercept(dataset: Dataset, formula: Formula | None) -> bool:
    return not dataset.options.no_intercept and (not formula or formula.has_intercept)


def find_constant_columns(dataset: Dataset, formula: Formula | None) -> list[Column]:
    """Return the features, of `formula` if it is given, that are constant over the used rows."""
    has_intercept = _has_intercept(dataset, formula)
    roles, value_ranges = dataset.roles, dataset.row_selection.value_ranges
    columns = (
        [column for index, column in roles.required_columns.items() if index in formula.feature_indices]
        if formula
        else roles.features
    )
    return [
        column
        for column in columns
        if np.ptp(value_ranges[column.index]) == 0 and (has_intercept or column.kind == "category")
    ]


def build_baseline_spec(dataset: Dataset, formula: Formula | None) -> ModelSpec:
    roles, options, selection = dataset.roles, dataset.options, dataset.row_selection
    has_intercept = _has_intercept(dataset, formula)
    covariance_type = "cluster" if options.cluster else options.se or "hc3"
    levels = {index: get_observed_levels(selection, index) for index in selection.level_counts}
    levels.pop(roles.target.index, None)
    constant_indices = {column.index for column in find_constant_columns(dataset, formula)}
    if formula:
        _check_coefficient_count(sum(len(levels.get(index, "a")) for index in formula.feature_indices), levels, dataset)
        response, terms = _build_formula_terms(dataset, formula, has_intercept, levels, constant_indices)
    else:
        response, terms, include_reference = Response(roles.target), [], not has_intercept
        for column in (column for column in roles.features if column.index not in constant_indices):
            terms.append(build_main_effect(column, levels.get(column.index, ()), include_reference=include_reference))
            include_reference &= column.kind != "category"
    structure = dataset.structure
    return ModelSpec(
        response,
        tuple(terms),
        has_intercept,
        error_structure=ErrorStructure(
            covariance_type, structure.timeline, structure.unit if structure.is_panel else None
        ),
        offset=roles.exposure,
        trials=roles.trials,
        weights=roles.weights,
        frequency=roles.frequency,
    )


def absorb_high_cardinality(dataset: Dataset, spec: ModelSpec) -> tuple[Dataset, ModelSpec]:
    """Return `dataset` and `spec` with fixed effects for the text columns that have too many levels for dummies.

    Groupings with very small groups are left for model selection to test.
    """
    roles, structure = dataset.roles, dataset.structure
    groupings = [
        grouping
        for grouping in [*filter(None, [structure.unit]), *structure.groupings]
        if grouping.group_count > limits.MAX_LEVELS
        and (feature := grouping.feature)
        and feature.index not in roles.user_excluded_indices
        and roles.table.columns[feature.index].kind != "number"
    ]
    if groupings and spec.has_intercept and not roles.formula:
        for grouping in (
            candidate
            for candidate in groupings
            if candidate is structure.unit or candidate.has_enough_rows(dataset.observation_count)
        ):
            spec = spec.add_fixed_effect(grouping)
        dataset, spec = absorb_wide_categories(dataset, spec)
    levels = {term.column.index: term.levels for term in spec.terms if isinstance(term, Dummies)}
    _check_coefficient_count(sum(len(term.regressor_names) for term in spec.terms), levels, dataset)
    return dataset, spec


def absorb_wide_categories(dataset: Dataset, spec: ModelSpec) -> tuple[Dataset, ModelSpec]:
    for term in spec.terms:
        if isinstance(term, Dummies) and len(term.levels) >= MIN_ABSORBED_LEVELS:
            dataset, spec = absorb_column(dataset, spec, term.column)
    return dataset, spec


def absorb_column(dataset: Dataset, spec: ModelSpec, column: Column) -> tuple[Dataset, ModelSpec]:
    encoded = encode_as_category(dataset.row_selection, column)
    assert encoded
    grouping, codes = build_grouping([encoded])
    return dataset.add_values({grouping.key: codes}), spec.add_fixed_effect(replace(grouping, feature=column))


def build_main_effect(column: Column, levels: Sequence[int], include_reference: bool = False) -> Term:
    return (
        Dummies(column, tuple(levels[0 if include_reference else 1 :]))
        if column.kind == "category"
        else LinearTerm(column)
    )


def get_observed_levels(selection: RowSelection, index: int) -> list[int]:
    """Return the level codes that column `index` has among the used rows, with the reference level first."""
    observed = np.flatnonzero(selection.level_counts[index]).tolist()
    reference_level = selection.roles.reference_levels.get(index, observed[0])
    if reference_level not in observed:
        column = selection.roles.required_columns[index]
        level = quote_text(column.levels.names[reference_level])
        raise InputError(f"--baseline: every row where {column.name} is {level} has a gap. Choose another level.")
    return [reference_level, *(level for level in observed if level != reference_level)]


def _build_formula_terms(
    dataset: Dataset, formula: Formula, has_intercept: bool, levels: Mapping[int, list[int]], constant_indices: set[int]
) -> tuple[Response, list[Term]]:
    roles = dataset.roles

    def gather_columns(indices: Sequence[int]) -> Values:
        return {
            index: dataset.row_selection.gather_values(roles.required_columns[index].get_values) for index in indices
        }

    def compute_formula_terms(parsed_terms: Sequence[object]) -> dict:
        return compute_terms(formula, parsed_terms, roles, levels, dataset.sample.values, gather_columns)

    target = roles.required_columns[formula.target_indices[0]]
    if is_bare_column(formula.lhs):
        response = Response(target)
    elif log_match := re.fullmatch(r"(?:np\.)?(log|log1p|log2|log10)\(_c\d+_\)", formula.lhs):
        response = Response(target, log_match[1])
    else:
        [response_term] = compute_formula_terms([formula.lhs]).values()
        response = Response(target, formula_term=response_term)
    usable_terms = [
        term
        for term in formula.terms
        if (roles.required_columns.keys() - constant_indices).issuperset(find_column_indices(term))
    ]
    terms: list[Term] = []
    for parsed_term, term in (
        compute_formula_terms(["1"] * has_intercept + usable_terms).items() if usable_terms else ()
    ):
        column_levels = levels.get(term.columns[0].index, ())
        terms.append(
            build_main_effect(term.columns[0], column_levels, len(term.regressor_names) == len(column_levels))
            if is_bare_column(parsed_term)
            else term
        )
    return response, terms


def _check_coefficient_count(coefficient_count: int, levels: Mapping[int, Sequence[int]], dataset: Dataset) -> None:
    if coefficient_count > MAX_COEFFICIENTS:
        widest_index = max(levels, key=lambda index: len(levels[index]), default=None)
        column = dataset.roles.required_columns[widest_index] if widest_index is not None else None
        hint = f" {column.name} alone has {len(column.levels.names):,} levels." if column else ""
        raise InputError(
            f"The model would have about {coefficient_count:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}."
            f"{hint} Choose columns with --features or --exclude."
        )
