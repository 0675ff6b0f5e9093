"""Compute the change in one term's regressors, in every row, when a column is set to each value of a grid."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from olsreport.design.terms.base import Term
from olsreport.design.terms.interactions import Interaction, multiply_bases
from olsreport.io.table import Column
from olsreport.preprocessing.row_selection import Values


@dataclass(frozen=True)
class FactoredDelta:
    """A term whose regressors are the column's basis times a partner basis, so the product need not be expanded."""

    grid_basis: np.ndarray
    """The column's basis at the grid values, as (basis functions, grid)."""
    observed_basis: np.ndarray
    """The column's basis at the observed values, as (basis functions, rows)."""
    partner_basis: np.ndarray
    """The other factor's basis, as (basis functions, rows)."""
    is_right_factor: bool = False
    """Whether the column's basis is the second factor of the product."""

    def compute_linear_change(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the change in the linear predictor, as (grid, rows)."""
        slopes = (
            coefficients.reshape(len(self.observed_basis), -1, order="F" if self.is_right_factor else "C")
            @ self.partner_basis
        )
        return self.grid_basis.T @ slopes - np.einsum("ij,ij->j", self.observed_basis, slopes)

    def compute_weighted_sums(self, weights: np.ndarray) -> np.ndarray:
        """Return the change in the regressors' weighted sums, as (grid, regressors). `weights` is (grid or 1, rows)."""
        grid_factors, observed_factors = (
            (self.grid_basis, self.partner_basis @ weights.T),
            (self.observed_basis, self.partner_basis),
        )
        order = slice(None, None, -1 if self.is_right_factor else 1)
        return multiply_bases(*grid_factors[order]).T - weights @ multiply_bases(*observed_factors[order]).T


@dataclass(frozen=True)
class RecomputedDelta:
    """A term of a formula, which may be any function of several columns."""

    term: Term
    column: Column
    grid: np.ndarray
    values: Values

    def _generate_deltas(self) -> Iterator[np.ndarray]:
        observed_basis = self.term.compute_basis(self.values)
        return (
            self.term.compute_basis({**self.values, self.column.index: np.full(observed_basis.shape[1], value)})
            - observed_basis
            for value in self.grid
        )

    def compute_linear_change(self, coefficients: np.ndarray) -> np.ndarray:
        return np.array([coefficients @ delta for delta in self._generate_deltas()])

    def compute_weighted_sums(self, weights: np.ndarray) -> np.ndarray:
        return np.array([delta @ weights[index % len(weights)] for index, delta in enumerate(self._generate_deltas())])


def build_term_delta(term: Term, column: Column, grid: np.ndarray, values: Values) -> FactoredDelta | RecomputedDelta:
    if isinstance(term, Interaction):
        is_right_factor = term.right.column.index == column.index
        factor, partner = (term.right, term.left) if is_right_factor else (term.left, term.right)
        return FactoredDelta(
            factor.compute_basis({column.index: grid}),
            factor.compute_basis(values),
            partner.compute_basis(values),
            is_right_factor,
        )
    if len(term.columns) > 1:
        return RecomputedDelta(term, column, grid, values)
    observed_basis = term.compute_basis(values)
    return FactoredDelta(
        term.compute_basis(dict.fromkeys(term.input_keys, grid)), observed_basis, np.ones((1, observed_basis.shape[1]))
    )
