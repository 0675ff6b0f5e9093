"""The terms that a formula computes, through formulaic."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import formulaic
lazy import pandas as pd

from olsreport.design.terms.base import Term
from olsreport.errors import InputError
from olsreport.formatting import sanitize_text
from olsreport.io.table import Column
from olsreport.preprocessing.formula import (
    FORMULA_FUNCTIONS,
    Formula,
    build_formula_error,
    expand_aliases,
    find_column_indices,
    get_alias,
)
from olsreport.preprocessing.roles import Roles
from olsreport.preprocessing.row_selection import Values

# Serializes the calls to formulaic, which parses each term again on every call.
_FORMULAIC_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class FormulaTerm(Term):
    kind = "formula"
    text: str
    labels: tuple[str, ...]
    input_columns: tuple[Column, ...]
    levels: Mapping[int, list[int]]
    """The level codes of each categorical column, with the reference level first."""
    formulaic_spec: Any
    """formulaic's frozen specification."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input_columns

    @property
    def formula(self) -> str:
        return self.text

    @property
    def regressor_names(self) -> list[str]:
        return list(self.labels)

    def compute_basis(self, values: Values) -> np.ndarray:
        return np.asarray(_materialize(self.formulaic_spec, self.input_columns, self.levels, values), float).T


def is_bare_column(term: Any) -> bool:
    return bool(re.fullmatch(r"_c\d+_|C\(_c\d+_\)", str(term)))


def _materialize(spec: Any, input_columns: Sequence[Column], levels: Mapping[int, list[int]], values: Values) -> Any:
    columns: dict[str, Any] = {get_alias(column.index): values[column.index] for column in input_columns}
    for column in (column for column in input_columns if column.index in levels):
        level_codes = levels[column.index]
        labels = [int(value) if value % 1 == 0 else value for value in column.levels.values] or column.levels.names
        code_by_level = np.zeros(len(labels), int)
        code_by_level[level_codes] = range(len(level_codes))
        codes = code_by_level[values[column.index].astype(np.intp)]
        columns[get_alias(column.index)] = pd.Categorical.from_codes(codes, [labels[level] for level in level_codes])
    with _FORMULAIC_LOCK:
        return spec.get_model_matrix(pd.DataFrame(columns, copy=False), context=FORMULA_FUNCTIONS)


def compute_terms(
    formula: Formula,
    parsed_terms: Sequence[Any],
    roles: Roles,
    levels: Mapping[int, list[int]],
    sample: Values,
    gather_columns: Callable[[Sequence[int]], Values],
) -> dict[Any, FormulaTerm]:
    """Return a `FormulaTerm` for each of formulaic's `parsed_terms` that uses a column.

    `gather_columns` returns every used row of the columns with the given indices.
    """

    def fit_spec(spec: Any, values: Values, state: Any) -> Any:
        input_columns = [roles.required_columns[index] for index in find_column_indices(spec.formula)]
        try:
            return _materialize(
                spec.update(transform_state=state, encoder_state={}), input_columns, levels, values
            ).model_spec
        except Exception as error:  # the formula is user-supplied Python, and can raise any exception
            raise build_formula_error(formula.text, error, roles.table) from error

    spec = formulaic.ModelSpec(formula=formulaic.Formula(list(parsed_terms)), output="numpy", na_action="ignore")
    fitted_spec = fit_spec(spec, sample, {})
    if fitted_spec.transform_state:  # stateful transforms, such as center() and bs(), must be fitted to all rows
        stateful_spec = spec.update(formula=formulaic.Formula([f"I({call})" for call in fitted_spec.transform_state]))
        fitted_spec = fit_spec(
            spec,
            sample,
            fit_spec(stateful_spec, gather_columns(find_column_indices(stateful_spec.formula)), {}).transform_state,
        )
    terms = {
        term: FormulaTerm(
            expand_aliases(str(term), roles.table),
            tuple(
                expand_aliases(fitted_spec.column_names[column_index], roles.table) for column_index in column_indices
            ),
            tuple(roles.required_columns[index] for index in find_column_indices(term)),
            levels,
            fitted_spec.subset([term]),
        )
        for term, column_indices in fitted_spec.term_indices.items()
        if find_column_indices(term) and column_indices
    }
    for term in (formula_term for parsed_term, formula_term in terms.items() if not is_bare_column(parsed_term)):
        _check_rowwise(term, formula, sample)
    return terms


def _check_rowwise(term: FormulaTerm, formula: Formula, sample: Values) -> None:
    """Raise `InputError` if `term` depends on other rows: it would vary with the block size, and not be predictable."""
    rows = {index: sample[index][:2000] for index in term.input_keys}
    reversed_subset = {index: column[:0:-2] for index, column in rows.items()}
    if not np.allclose(
        term.compute_basis(rows)[:, :0:-2], term.compute_basis(reversed_subset), rtol=1e-9, atol=0, equal_nan=True
    ):
        raise InputError(
            f"The formula “{sanitize_text(formula.text)}” has a term that depends on other rows, such as a "
            "lag or a mean. Use center() or scale(), or add the term to the data as a column."
        )
