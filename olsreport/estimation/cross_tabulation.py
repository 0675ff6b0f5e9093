"""Solves for the fixed effects of crossed groupings, from the group sums and their weighted cross-tabulation."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
lazy from scipy.sparse import coo_array

from olsreport.parallel import map_in_order
from olsreport.preprocessing.grouping import factorize_codes

# Both are fractions of a column's sum of squares. Within-group variation below the first is rounding error.
VARIATION_TOLERANCE, CONVERGENCE_TOLERANCE = 1e-10, 1e-23
MAX_ITERATIONS = 1000
PARALLEL_ROW_THRESHOLD = 500_000  # above this row count, a matrix product is faster on two threads
MAX_TABLE_ELEMENTS = 4_000_000  # in one matrix


@dataclass(frozen=True)
class CrossTabulation:
    observed_groups: Sequence[np.ndarray | slice]
    """The groups that have rows, which in a subsample may be a small fraction. `tables` covers only these."""
    tables: Mapping[tuple[int, int], Sequence[Any]]
    """For each pair of groupings, matrices whose sum is the total weight of each pair of their groups."""

    @classmethod
    def from_codes(
        cls, codes: np.ndarray, weights: np.ndarray | None, group_weights: Sequence[np.ndarray]
    ) -> CrossTabulation:
        """Cross-tabulate `codes`, of shape (groupings, rows). `group_weights` holds each group's total weight."""
        observed_groups = [slice(None) if total.all() else np.flatnonzero(total) for total in group_weights]
        group_counts = [int(np.count_nonzero(total)) for total in group_weights]
        tables = dict[tuple[int, int], Sequence[Any]]()
        compact_codes = [
            group_codes if total.all() else factorize_codes(group_codes)[1]
            for group_codes, total in zip(codes, group_weights, strict=True)
            if len(group_codes)
        ]
        for first, second in combinations(range(len(codes)), 2):
            tables[first, second] = _tabulate_weights(
                (compact_codes[first], compact_codes[second]), weights, (group_counts[first], group_counts[second])
            )
            tables[second, first] = [table.T for table in tables[first, second]]
        return cls(observed_groups, tables)

    def compute_cross_sums(self, grouping_index: int, effects: Mapping[int, np.ndarray]) -> np.ndarray:
        """Return the contribution of the other groupings' `effects` to the group sums of `grouping_index`."""
        jobs = [
            (table, other_effects)
            for other_index, other_effects in effects.items()
            if other_index != grouping_index
            for table in self.tables[grouping_index, other_index]
        ]
        is_large = any(getattr(table, "nnz", 0) > PARALLEL_ROW_THRESHOLD / 2 for table, _ in jobs)
        products = (
            map_in_order(lambda job: job[0] @ job[1], jobs, "Absorbing") if is_large else (a @ b for a, b in jobs)
        )
        return functools.reduce(operator.iadd, products)


def _tabulate_weights(
    codes: tuple[np.ndarray, np.ndarray], weights: np.ndarray | None, shape: tuple[int, int]
) -> list[Any]:
    """Return matrices that sum to the weighted cross-tabulation of `codes`.

    Large sparse tables keep one entry per row, since sorting and merging the entries would cost more than it saves.
    """
    row_count, element_count = len(codes[0]), shape[0] * shape[1]
    if element_count <= min(2 * row_count, MAX_TABLE_ELEMENTS):
        return [
            np.bincount(np.ravel_multi_index(codes, shape), weights, element_count)
            .reshape(shape)
            .astype(float, copy=False)
        ]
    if row_count <= PARALLEL_ROW_THRESHOLD:
        return [coo_array((np.ones(row_count) if weights is None else weights, codes), shape).tocsr()]
    chunk_size = min((row_count + 1) // 2, MAX_TABLE_ELEMENTS)
    ones, tables = np.ones(chunk_size if weights is None else 0), []
    for start in range(0, row_count, chunk_size):
        rows, columns = (group_codes[start : start + chunk_size] for group_codes in codes)
        entries = ones[: len(rows)] if weights is None else weights[start : start + chunk_size]
        tables.append(coo_array((entries, (rows, columns)), shape))
    return tables


def solve_fixed_effects(
    sums: Mapping[int, np.ndarray],
    weights: Sequence[np.ndarray],
    cross_tabulation: CrossTabulation,
    sums_of_squares: np.ndarray,
    tolerance: float = CONVERGENCE_TOLERANCE,
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """Return the fixed effects of the groupings in `sums`, and the cross-products that they explain.

    Each grouping's effects have shape (columns, groups + 1). The last is zero, and applies to an unseen group.
    """
    observed_sums = {
        index: np.ascontiguousarray(group_sums.T[cross_tabulation.observed_groups[index]])
        for index, group_sums in sums.items()
    }
    observed_weights = {index: weights[index][cross_tabulation.observed_groups[index]] for index in sums}
    # The fixed effects of a column that is constant within one grouping are its group means.
    is_unsolved, is_constant = np.arange(len(sums_of_squares)) > 0, {}
    for index, group_sums in observed_sums.items():
        is_constant[index] = is_unsolved & (
            compute_between_squares(group_sums.T, observed_weights[index])
            >= (1 - VARIATION_TOLERANCE) * sums_of_squares * (len(sums) > 1)
        )
        is_unsolved = is_unsolved & ~is_constant[index]
    crossed_effects = {}
    if len(sums) > 1 and is_unsolved.any():
        crossed_effects = _solve_crossed(
            {index: group_sums[:, is_unsolved] for index, group_sums in observed_sums.items()},
            observed_weights,
            cross_tabulation,
            tolerance * sums_of_squares[is_unsolved],
        )
    effects, explained_gram = {}, np.zeros((len(sums_of_squares),) * 2)
    for index, group_sums in observed_sums.items():
        group_effects = group_sums * is_constant[index] / observed_weights[index][:, None]
        group_effects[:, is_unsolved] = crossed_effects.get(index, 0)
        explained_gram += group_sums.T @ group_effects
        effects[index] = np.zeros((len(weights[index]) + 1, len(sums_of_squares))).T
        effects[index].T[:-1][cross_tabulation.observed_groups[index]] = group_effects
    return effects, explained_gram


def compute_between_squares(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's between-group sum of squares, from one grouping's `sums` and `weights`."""
    return np.einsum("ij,ij,j->i", sums, sums, 1 / np.where(weights > 0, weights, np.inf))


def _solve_crossed(
    sums: Mapping[int, np.ndarray],
    group_weights: Mapping[int, np.ndarray],
    cross_tabulation: CrossTabulation,
    tolerance: np.ndarray,
) -> dict[int, np.ndarray]:
    """Return the fixed effects of the crossed groupings in `sums`.

    The largest grouping's effects follow from the others', so it is eliminated, which halves the iteration count.
    """
    largest_index = max(sums, key=lambda index: len(group_weights[index]))
    other_indices = [index for index in sums if index != largest_index]
    inverse_weights = 1 / group_weights[largest_index][:, None]
    diagonal = np.concatenate([group_weights[index] for index in other_indices])[:, None]
    offsets = np.cumsum([len(group_weights[index]) for index in other_indices])[:-1]

    def split_effects(effects: np.ndarray) -> dict[int, np.ndarray]:
        return dict(zip(other_indices, np.split(effects, offsets), strict=True))

    def apply_operator(effects: np.ndarray) -> np.ndarray:
        by_grouping = split_effects(effects)
        by_grouping[largest_index] = cross_tabulation.compute_cross_sums(largest_index, by_grouping)
        by_grouping[largest_index] *= -inverse_weights
        return effects * diagonal + np.vstack(
            [cross_tabulation.compute_cross_sums(index, by_grouping) for index in other_indices]
        )

    means = np.multiply(sums[largest_index], inverse_weights, order="C")
    right_side = np.vstack(
        [sums[index] - cross_tabulation.compute_cross_sums(index, {largest_index: means}) for index in other_indices]
    )
    effects = split_effects(_solve_conjugate_gradients(apply_operator, right_side, diagonal, tolerance))
    means -= cross_tabulation.compute_cross_sums(largest_index, effects) * inverse_weights
    return effects | {largest_index: means}


def _solve_conjugate_gradients(
    apply_operator: Callable[[np.ndarray], np.ndarray],
    right_side: np.ndarray,
    diagonal: np.ndarray,
    tolerance: np.ndarray,
) -> np.ndarray:
    solution, residual, direction = np.zeros_like(right_side), right_side.copy(), right_side / diagonal
    squared_norm = np.einsum("ij,ij->j", residual, direction)
    for _ in range(MAX_ITERATIONS):
        if not (is_active := squared_norm > tolerance).any():
            break
        product = apply_operator(direction)
        step = np.where(is_active, squared_norm / np.einsum("ij,ij->j", direction, product).clip(min=1e-300), 0)
        solution += step * direction
        residual -= step * product
        preconditioned = residual / diagonal
        squared_norm, previous_norm = np.einsum("ij,ij->j", residual, preconditioned), squared_norm
        direction = preconditioned + np.where(is_active, squared_norm / previous_norm.clip(min=1e-300), 0) * direction
    return solution
