"""Parses a formula. Column names are replaced by generated aliases, so that no header is evaluated as code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import formulaic

from olsreport.errors import InputError
from olsreport.formatting import join_names, quote_text, sanitize_text
from olsreport.io.table import Column, Table, find_name_index

FORMULA_FUNCTIONS = {name: getattr(np, name) for name in ("sqrt", "abs", "log1p", "sin", "cos", "pi")}
ALIAS = re.compile(r"\b_c(\d+)_\b")
_TOKEN = re.compile(
    r"""(?<![\w.])Q\(\s*(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)')\s*\)|"""
    r"""(?P<string>"[^"]*"|'[^']*')|`(?P<quoted>[^`]*)`|(?<![\w.)\]])(?P<name>[^\W\d][\w.]*)(?P<call>\s*(?:\(|=(?!=)))?"""
    r"|(?<![\w.)\]])(?P<dot>\.)(?![\w.])"
)
_STRING = re.compile(r""""[^"]*"|'[^']*'""")
_LITERAL = rf"(True|False|[01](?![\w.])|{_STRING.pattern})"
_COMPARISON = re.compile(rf"\b_c(\d+)_\s*([=!]=)\s*{_LITERAL}|(?<![\w.]){_LITERAL}\s*([=!]=)\s*_c(\d+)_\b")
_RANDOM_EFFECT = re.compile(r"[+~]\s*\([\w\s+]*\|[\w\s:/]*\)")
_KEYWORDS = frozenset(["True", "False", "None", "and", "or", "not", "in", "if", "else", "pi"])
_INVERSE_TRANSFORMS = {"log": np.exp, "log10": lambda y: 10**y, "log2": np.exp2, "log1p": np.expm1}


@dataclass(frozen=True)
class Formula:
    text: str
    lhs: str
    """The target's expression. Like `terms`, it uses aliases."""
    terms: Sequence[Any]
    has_intercept: bool
    target_indices: tuple[int, ...]
    feature_indices: frozenset[int]
    explicit_indices: frozenset[int]
    """The columns that the right side names explicitly, rather than through a dot."""
    categorical_indices: frozenset[int]

    @property
    def inverse_transform(self) -> Any:
        """The function that maps a log-transformed target to its original scale, or None if it is not logged."""
        match = re.fullmatch(r"(?:np\.)?(\w+)\(_c\d+_\)", self.lhs)
        return _INVERSE_TRANSFORMS.get(match[1]) if match else None


def get_alias(index: int) -> str:
    return f"_c{index}_"


def find_column_indices(expression: object) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(int, ALIAS.findall(str(expression)))))


def expand_aliases(expression: str, table: Table) -> str:
    normalized = expression.replace("[T.", "[").replace(" ** ", "**")
    return ALIAS.sub(lambda match: table.columns[int(match[1])].name, normalized)


def quote_column_name(name: str) -> str | None:
    """Return `name` as it is written in a formula, or None if it contains a backtick and cannot be quoted."""
    if "`" in name:
        return None
    return name if re.fullmatch(r"[^\W\d]\w*(?:\.\w+)*", name) and name not in _KEYWORDS else f"`{name}`"


def drop_formula_columns(formula: Formula, table: Table, names: Sequence[str]) -> str | None:
    """Return the text of `formula` without the terms that use a column in `names`, or None if no term remains."""
    terms = [
        str(term)
        for term in formula.terms
        if all(table.columns[index].name not in names for index in find_column_indices(term))
    ]
    text = f"{formula.lhs} ~ {' + '.join(terms)}{'' if formula.has_intercept else ' - 1'}".replace(" ** ", "**")
    return ALIAS.sub(lambda match: quote_column_name(table.columns[int(match[1])].name) or "", text) if terms else None


def uses_dot(text: str) -> bool:
    return any(match["dot"] for match in _TOKEN.finditer(text))


def parse_formula(
    text: str, table: Table, option: str, dot_columns: Sequence[Column] = (), target: Column | None = None
) -> Formula:
    """Return the parsed `text`, in which a dot expands to `dot_columns` and an empty left side to `target`.

    Raises `InputError`, naming `option`, if the formula is invalid.
    """
    aliased = _normalize_level_literals(_substitute_aliases(text, table, option), table, option)
    if "|" in _mask_calls(_STRING.sub("", aliased)) or _RANDOM_EFFECT.search(aliased):
        raise InputError(
            f"{option}: | has no meaning here. For a level of its own for each group, add the column, as in "
            "y ~ a + C(group); for “or”, write I((a > 1) | (b > 1))."
        )
    left, _, right = aliased.rpartition("~")
    if power := re.search(r"(?:^|[+:*])\s*(_c\d+_)\s*\*\*\s*(\d+)", _mask_calls(right)):
        name = quote_column_name(expand_aliases(power[1], table))
        raise InputError(f"{option}: a power is written inside I(), as I({name}**{power[2]}).")
    left = left.strip() or (get_alias(target.index) if target else "")
    dot_expansion = " + ".join(
        get_alias(column.index) for column in dot_columns if column.index not in find_column_indices(left)
    )
    try:
        parsed = formulaic.Formula(right.replace("_dot_", f"({dot_expansion})" if dot_expansion else "1"))
        left_terms = list(formulaic.Formula(f"0 + {left}")) if left else []
        terms = [term for term in parsed if find_column_indices(term)]
        has_intercept = any(str(term) == "1" for term in parsed)
    except (formulaic.errors.FormulaicError, SyntaxError, TypeError, KeyError, ValueError, AttributeError) as error:
        raise build_formula_error(text, error, table) from error
    if constant_terms := [str(term) for term in parsed if not find_column_indices(term) and str(term) != "1"]:
        raise InputError(
            f"{option}: the term {constant_terms[0]} uses no column. Write a name bare, or in `backticks`."
        )
    if len(left_terms) > 1 or (left and not find_column_indices(left)):
        raise InputError(
            f"{option}: the left of ~ must be one column or function of columns, such as log(y) or I(a/b)."
        )
    feature_indices = frozenset(index for term in terms for index in find_column_indices(term))
    if overlap := feature_indices & set(find_column_indices(left)[:1]):
        raise InputError(f"{option}: {table.columns[min(overlap)].name} is on both sides of ~.")
    categorical_indices = frozenset(map(int, re.findall(r"\bC\(\s*_c(\d+)_\s*[,)]", right)))
    left = str(left_terms[0]) if left_terms else ""
    return Formula(
        text,
        left,
        terms,
        has_intercept,
        find_column_indices(left),
        feature_indices,
        frozenset(find_column_indices(right)),
        categorical_indices,
    )


def build_formula_error(text: str, error: Exception, table: Table) -> InputError:
    cause = expand_aliases(sanitize_text(str(error).split("\n")[0]), table)
    return InputError(
        f"The formula “{sanitize_text(text)}” cannot be used: {cause.rstrip('.')}. "
        "It should look like y ~ a*b + log(c) + I(d**2), with `backticks` around a name that has spaces."
    )


def _mask_calls(expression: str) -> str:
    while (masked := re.sub(r"\w*\([^()]*\)|\{[^{}]*\}", "call", expression)) != expression:
        expression = masked
    return expression


def _normalize_level_literals(text: str, table: Table, option: str) -> str:
    """Return `text` with each compared literal replaced by the column's level name, since no other would be equal."""

    def substitute(match: re.Match[str]) -> str:
        index, operator, literal = match.group(1, 2, 3) if match[1] else match.group(6, 5, 4)
        column, raw_value = table.columns[int(index)], literal[1:-1] if literal[0] in "'\"" else literal
        if column.kind == "number":
            return (
                f"{get_alias(column.index)} {operator} {raw_value}"
                if re.fullmatch(r"-?[0-9.]+", raw_value)
                else match[0]
            )
        if column.kind != "category":
            return match[0]
        if (code := column.levels.encode_cell(raw_value)) is None or code < 0:
            level_list = join_names(column.levels.names, 15)
            raise InputError(
                f"{option}: {column.name} has no level {quote_text(raw_value)}. Its levels are {level_list}."
            )
        level = column.levels.names[code]
        return f"{get_alias(column.index)} {operator} {level if column.levels.values else repr(level)}"

    return _COMPARISON.sub(substitute, text)


def _substitute_aliases(text: str, table: Table, option: str) -> str:
    headers = [column.name for column in table.columns]

    def substitute(match: re.Match[str]) -> str:
        quoted = match["quoted"] or match["double"] or match["single"]
        name = quoted or match["name"]
        if match["dot"]:
            return "_dot_"
        receiver, dot, method = (name or "").rpartition(".")
        if match["call"] and receiver in headers:
            return f"{get_alias(headers.index(receiver))}{dot}{method}{match['call']}"
        if match["string"] or match["call"] or not name:
            return match[0]
        if not quoted and (name in _KEYWORDS or name.startswith(("np.", "contr."))) and name not in headers:
            return match[0]
        if find_name_index(headers, name) is None and name in ("Treatment", "Sum", "Helmert", "Diff", "Poly"):
            return match[0]
        return get_alias(table.get_column(name, option).index)

    # Users write a power with a caret, which Python would parse as exclusive or.
    return re.sub(r"""("[^"]*"|'[^']*')|\^""", lambda match: match[1] or "**", _TOKEN.sub(substitute, text))
