"""A formula term as data. Its expressions are Python code, so they are evaluated only if an allowlist covers them."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import formulaic
lazy from formulaic.materializers.base import EncodedTermStructure
lazy from formulaic.materializers.types import ScopedFactor, ScopedTerm
lazy from formulaic.parser.types import Factor, Term

from olsreport.errors import InputError
from olsreport.preprocessing.formula import ALIAS, FORMULA_FUNCTIONS

_STATELESS_FUNCTIONS = frozenset(
    {"I", "log", "log2", "log10", "exp", *FORMULA_FUNCTIONS}
    | {f"np.{name}" for name, value in vars(np).items() if isinstance(value, np.ufunc)}
)
_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
_FUNCTIONS = _STATELESS_FUNCTIONS | {"C", "bs", "poly", "center", "scale", *_CONTRASTS}
_FUNCTIONS |= {f"contr.{name.lower()}" for name in _CONTRASTS}
_NAMES = _FUNCTIONS | {"np.pi", "np.e"}
_OPERATOR_NODES = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)
_LITERAL_NODES = (ast.Constant, ast.List, ast.Tuple, ast.Load)
REFUSAL_MESSAGE = (
    "This stored analysis cannot predict: its formula uses Python code other than operators and the documented "
    "functions, and code from a stored file is never run. Fit it again from the data, with --predict."
)


def is_allowed_expression(expression: str) -> bool:
    """Return whether `expression` has only column aliases, literals, operators and the documented functions."""
    if "`" in expression:  # formulaic rewrites backticks before it parses, even inside a string literal
        return False
    try:
        return _is_allowed_node(ast.parse(expression, mode="eval").body)
    except SyntaxError, ValueError, RecursionError:
        return False


def _is_allowed_node(node: ast.AST) -> bool:
    match node:
        case ast.Name() | ast.Attribute():
            return (name := ast.unparse(node)) in _NAMES or bool(ALIAS.fullmatch(name))
        case ast.Call(func=function):
            # formulaic pastes the source of a stateful call between double quotes, and parses the result.
            is_quotable = not {'"', "\\"} & set(ast.unparse(node))
            is_allowed = ast.unparse(function) in (_FUNCTIONS if is_quotable else _STATELESS_FUNCTIONS)
        case ast.keyword(arg=keyword):
            is_allowed = keyword is not None and not keyword.startswith("_")
        case _:
            is_allowed = isinstance(node, _OPERATOR_NODES + _LITERAL_NODES)
    return is_allowed and all(map(_is_allowed_node, ast.iter_child_nodes(node)))


@dataclass(frozen=True)
class StoredFormula:
    """Replaces formulaic's `ModelSpec` of one term in a loaded analysis."""

    factors: Sequence[str]
    """The expressions whose product is the term, in column aliases."""
    scoped_terms: Sequence[tuple[float, Sequence[tuple[str, bool]]]]
    """Each block of columns: its scale, and each factor with whether its baseline level is dropped."""
    column_names: Sequence[str]
    transform_state: Mapping[str, Any]
    categories: Mapping[str, Sequence[Any]]
    """The levels of each categorical factor."""

    @classmethod
    def from_model_spec(cls, spec: Any) -> StoredFormula:
        ((term, scoped_terms, column_names),) = spec.structure
        factors = [factor.expr for factor in term.factors]
        if not all(map(is_allowed_expression, factors)):  # the state of arbitrary code may not be data
            return cls(factors, (), (), {}, {})
        return cls(
            factors,
            [
                (block.scale, [(scoped.factor.factor.expr, scoped.reduced) for scoped in block.factors])
                for block in scoped_terms
            ],
            list(column_names),
            {call: state for call, state in spec.transform_state.items() if is_allowed_expression(call)},
            {
                expression: list(state["categories"])
                for expression, (_, state) in spec.encoder_state.items()
                if expression in factors and "categories" in state
            },
        )

    def get_model_matrix(self, data: Any, context: Mapping[str, Any]) -> Any:
        return self._model_spec.get_model_matrix(data, context=context)

    @cached_property
    def _model_spec(self) -> Any:
        if not all(map(is_allowed_expression, self.factors)):
            raise InputError(REFUSAL_MESSAGE)
        factors = {text: Factor(text, eval_method=_select_eval_method(text)) for text in self.factors}
        term = Term(factors.values())
        scoped_terms = [
            ScopedTerm([ScopedFactor(factors[text], reduced) for text, reduced in block], scale)
            for scale, block in self.scoped_terms
        ]
        return formulaic.ModelSpec(
            formula=formulaic.Formula([term]),
            output="numpy",
            na_action="ignore",
            structure=[EncodedTermStructure(term, scoped_terms, list(self.column_names))],
            transform_state=dict(self.transform_state),
            encoder_state={
                text: (Factor.Kind.CATEGORICAL, {"categories": list(levels)})
                for text, levels in self.categories.items()
            },
        )


def _select_eval_method(expression: str) -> str:
    node_type = type(ast.parse(expression, mode="eval").body)
    return "literal" if node_type is ast.Constant else "lookup" if node_type is ast.Name else "python"
