"""Interactions: each regressor of one column times each of another's."""

from dataclasses import dataclass

import numpy as np

from olsreport.design.terms.base import ColumnTerm, Term
from olsreport.design.terms.curves import NaturalSpline, format_centered_name
from olsreport.io.table import Column
from olsreport.preprocessing.row_selection import Values


@dataclass(frozen=True, eq=False)
class ClippedTerm(ColumnTerm):
    """A numeric factor of an interaction: centered, and clipped so that no outlier can dominate the term."""

    kind = "line"
    low: float
    high: float
    center: float
    is_logged: bool = False
    spline: NaturalSpline | None = None

    @property
    def formula(self) -> str:
        name = self.column.name
        return self.spline.format_formula(name) if self.spline else f"log({name})" if self.is_logged else name

    @property
    def regressor_names(self) -> list[str]:
        knots = self.spline.knots[1:-1] if self.spline else ()
        name = self.column.name
        return [
            f"log({name} / {self.center:.6g})" if self.is_logged else format_centered_name(name, self.center),
            *(f"spline({name})[{knot:.6g}]" for knot in knots),
        ]

    def compute_basis(self, values: Values) -> np.ndarray:
        x = values[self.column.index].clip(self.low, self.high)
        linear = np.log(x / self.center) if self.is_logged else x - self.center
        if not self.spline:
            return linear[None]
        return np.vstack([linear, self.spline(x) - self.spline(np.array([self.center]))])


@dataclass(frozen=True, eq=False)
class Interaction(Term):
    kind = "interaction"
    left: ColumnTerm
    right: ColumnTerm

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.left.column, self.right.column

    @property
    def formula(self) -> str:
        return f"{self.left.formula}:{self.right.formula}"

    @property
    def regressor_names(self) -> list[str]:
        return [f"{left}:{right}" for left in self.left.regressor_names for right in self.right.regressor_names]

    def compute_basis(self, values: Values) -> np.ndarray:
        return multiply_bases(self.left.compute_basis(values), self.right.compute_basis(values))


def multiply_bases(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[:, None] * right).reshape(len(left) * len(right), -1)
