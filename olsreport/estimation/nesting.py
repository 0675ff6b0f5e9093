"""Detects nested groupings, such as classes in schools, and expresses fixed effects relative to their parents."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
lazy from scipy.sparse import coo_array, csgraph

from olsreport.estimation.cross_tabulation import CrossTabulation, solve_fixed_effects
from olsreport.preprocessing import grouping

PREFIX_ROW_COUNT = 10_000  # a prefix this long nearly always shows that two groupings are not nested
# Above this row count, counting connected components is slow, and skipping it only increases the standard errors.
MAX_COMPONENT_ROWS = 500_000


@dataclass(frozen=True)
class Nesting:
    """The nesting structure. A grouping is identified by its index among the absorbed groupings."""

    parents: Sequence[Mapping[int, np.ndarray]]
    """For each grouping, a map from each coarser grouping that contains it to the parent code of each group."""
    ranks: Sequence[int]
    """The degrees of freedom that each grouping adds to the smaller ones; zero if it only relabels another."""

    @classmethod
    def from_codes(cls, codes: np.ndarray, weights: Sequence[np.ndarray]) -> Nesting:
        group_counts = [int(np.count_nonzero(group_weights)) for group_weights in weights]
        order = sorted(range(len(group_counts)), key=group_counts.__getitem__)
        ranks = [count - 1 for count in group_counts]
        parents: list[dict[int, np.ndarray]] = [{} for _ in group_counts]
        for coarse, fine in sorted(combinations(order, 2), key=lambda pair: order.index(pair[1])):
            if (
                ranks[coarse]
                and (parent_codes := _find_parent_codes(codes[fine], codes[coarse], len(weights[fine]))) is not None
            ):
                parents[fine][coarse], ranks[fine] = parent_codes, max(ranks[fine] - ranks[coarse], 0)
        for earlier, later in combinations(order, 2) if codes.shape[1] <= MAX_COMPONENT_ROWS else ():
            if earlier not in parents[later]:
                ranks[later] = min(ranks[later], group_counts[later] - _count_components(codes[earlier], codes[later]))
        return cls(parents, ranks)

    def get_spanning_indices(self, grouping_indices: Collection[int]) -> list[int]:
        """Return the `grouping_indices` that are no other's parent. Their fixed effects span those of all."""
        return [
            index for index in grouping_indices if not any(index in self.parents[other] for other in grouping_indices)
        ]

    def get_children(self, index: int) -> list[int]:
        """Return the indices of the groupings nested in grouping `index`, from coarsest to finest."""
        return [fine for fine in self.coarse_to_fine_order if index in self.parents[fine] and self.ranks[fine]]

    def is_finest(self, index: int) -> bool:
        """Return whether grouping `index` has a positive rank and no children, so that it spans its parents."""
        return bool(self.ranks[index]) and not self.get_children(index)

    @property
    def coarse_to_fine_order(self) -> list[int]:
        return sorted(range(len(self.ranks)), key=lambda index: len(self.parents[index]))

    def move_effects_to_parents(self, effects: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> None:
        """Move the component common to each parent group from its children's `effects` to the parent's, in place."""
        for fine in (index for index in reversed(self.coarse_to_fine_order) if self.parents[index]):
            groups = np.flatnonzero(weights[fine])
            codes = np.array([parent[groups] for parent in self.parents[fine].values()])
            parent_weights, child_effects = [weights[index] for index in self.parents[fine]], effects[fine][:, groups]
            weighted = child_effects * weights[fine][groups]
            sums = {
                index: grouping.sum_by_group(weighted, codes[index], len(total))
                for index, total in enumerate(parent_weights)
            }
            cross_tabulation = CrossTabulation.from_codes(codes, weights[fine][groups], parent_weights)
            parent_effects = solve_fixed_effects(
                sums, parent_weights, cross_tabulation, np.einsum("ij,ij->i", weighted, child_effects)
            )[0]
            for index, coarse in enumerate(self.parents[fine]):
                effects[coarse][:] += parent_effects[index]
                effects[fine][:, groups] -= parent_effects[index][:, codes[index]]


def _count_components(first_codes: np.ndarray, second_codes: np.ndarray) -> int:
    """Return the number of connected components of two groupings' groups. Each has one redundant fixed effect."""
    first_codes, second_codes = grouping.factorize_codes(first_codes)[1], grouping.factorize_codes(second_codes)[1]
    node_count = int(first_codes.max()) + int(second_codes.max()) + 2
    if len(np.unique(second_codes[first_codes == np.bincount(first_codes).argmax()])) > second_codes.max():
        return 1  # one group connects all the others, as in a panel; this avoids importing scipy.sparse
    adjacency = coo_array(
        (np.ones(len(first_codes), bool), (first_codes, node_count - 1 - second_codes)), (node_count, node_count)
    )
    return int(csgraph.connected_components(adjacency, directed=False, return_labels=False))


def _find_parent_codes(fine_codes: np.ndarray, coarse_codes: np.ndarray, group_count: int) -> np.ndarray | None:
    parent_codes = np.zeros(group_count, coarse_codes.dtype)
    for rows in (slice(PREFIX_ROW_COUNT), slice(None)):
        parent_codes[fine_codes[rows]] = coarse_codes[rows]
        if (parent_codes[fine_codes[rows]] != coarse_codes[rows]).any():
            return None
    return parent_codes
