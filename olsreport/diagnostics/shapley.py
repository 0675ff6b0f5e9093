"""Decompose the adjusted R² into the features' Shapley (LMG) values."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from olsreport.diagnostics import thresholds
from olsreport.diagnostics.correlations import FeatureCorrelations
from olsreport.preprocessing.dataset import SEED

RSquaredAdjuster = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_shapley_values(feature_correlations: FeatureCorrelations) -> tuple[dict[int, float], bool]:
    """Return the Shapley values by feature index, and whether they are exact.

    An interaction enters a subset once all of its features have.
    """
    if not feature_correlations.spans:
        return {}, True
    # The widest blocks are swept first, while the stack has few subsets.
    blocks = sorted(
        feature_correlations.spans, key=lambda block: (len(block) > 1, -feature_correlations.spans[block].shape[1])
    )
    players = list(dict.fromkeys(index for block in blocks for index in sorted(block)))
    widths = [feature_correlations.spans[block].shape[1] for block in blocks]
    order = np.concatenate([*(feature_correlations.span_indices[block] for block in blocks), [-1]])
    correlations = feature_correlations.correlation_matrix[np.ix_(order, order)]
    player_indices = {index: player for player, index in enumerate(players)}
    block_players = [[player_indices[index] for index in block] for block in blocks]
    remaining_widths = len(correlations) - np.cumsum([0, *widths[:-1]])
    subset_counts = np.exp2(
        [
            min(max(required_players) + 1 if len(required_players) == 1 else len(players), 60)
            for required_players in block_players
        ]
    )
    is_exact = len(players) <= thresholds.MAX_EXACT_SHAPLEY_FEATURES and bool(
        subset_counts @ remaining_widths**2 <= thresholds.MAX_EXACT_SHAPLEY_WORK
    )
    dfs = np.array(
        [
            width + (feature_correlations.absorbed_dfs.get(min(block), 0) if len(block) == 1 else 0)
            for width, block in zip(widths, blocks, strict=True)
        ]
    )

    def adjust_r_squared(explained: np.ndarray, df: np.ndarray) -> np.ndarray:
        """Return the adjusted R². Unadjusted, a noise factor would gain importance with each of its levels."""
        return 1 - (1 - explained) * (feature_correlations.observation_count - 1) / np.maximum(
            feature_correlations.observation_count - 1 - df, 1
        )

    shapley_values = (_compute_exact_values if is_exact else _estimate_sampled_values)(
        correlations, widths, block_players, len(players), dfs, adjust_r_squared
    )
    return dict(zip(players, shapley_values.clip(min=0).tolist(), strict=True)), is_exact


def _compute_exact_values(
    correlations: np.ndarray,
    widths: Sequence[int],
    block_players: Sequence[list[int]],
    player_count: int,
    dfs: np.ndarray,
    adjust_r_squared: RSquaredAdjuster,
) -> np.ndarray:
    """Return exact Shapley values by sweeping all subsets at once. Bit j of a subset's index denotes player j."""
    stack = correlations[None]
    for width, required_players in zip(widths, block_players, strict=True):
        pivot_block, cross_block, trailing_block = (
            stack[:, :width, :width],
            stack[:, :width, width:],
            stack[:, width:, width:],
        )
        swept = trailing_block - cross_block.mT @ (
            cross_block / pivot_block if width == 1 else np.linalg.solve(pivot_block, cross_block)
        )
        copy_count = max(2 ** (max(required_players) + 1) // len(stack), 1)
        mask = sum(1 << player for player in required_players)
        is_included = np.arange(copy_count * len(stack)) & mask == mask
        stack = np.where(is_included.reshape(copy_count, -1, 1, 1), swept, trailing_block).reshape(
            -1, *trailing_block.shape[1:]
        )
    subsets, masks = (
        np.arange(2**player_count),
        np.array([[sum(1 << player for player in required_players)] for required_players in block_players]),
    )
    explained = adjust_r_squared(1 - stack[:, 0, 0], dfs @ (subsets & masks == masks))
    weights = 1 / (player_count * special.binom(player_count - 1, np.arange(player_count)))
    shapley_values = np.zeros(player_count)
    for player in range(player_count):
        subsets_without = subsets[subsets >> player & 1 == 0]
        shapley_values[player] = weights[np.bitwise_count(subsets_without)] @ (
            explained[subsets_without | 1 << player] - explained[subsets_without]
        )
    return shapley_values


def _estimate_sampled_values(
    correlations: np.ndarray,
    widths: Sequence[int],
    block_players: Sequence[list[int]],
    player_count: int,
    dfs: np.ndarray,
    adjust_r_squared: RSquaredAdjuster,
) -> np.ndarray:
    """Return Shapley values estimated from random permutations, each paired with its reverse.

    The last row of a Cholesky factor gives the R² gain of each term.
    """
    pair_count = (
        int(
            np.clip(
                thresholds.MAX_SAMPLED_SHAPLEY_WORK / len(correlations) ** 3, 8, thresholds.MAX_SHAPLEY_PERMUTATIONS
            )
        )
        // 2
    )
    max_order = max(map(len, block_players))
    column_players = np.repeat(
        [
            required_players + required_players[:1] * (max_order - len(required_players))
            for required_players in block_players
        ],
        widths,
        axis=0,
    )
    column_dfs = np.repeat(dfs / widths, widths)
    rng, shapley_values = np.random.default_rng(SEED), np.zeros(player_count)
    for _ in range(pair_count):
        permutation = rng.permutation(player_count)
        for positions in (permutation, player_count - 1 - permutation):
            entry_positions = positions[column_players].max(axis=1)
            order = np.append(np.argsort(entry_positions, kind="stable"), len(entry_positions))
            gains = np.linalg.cholesky(correlations.take(order, 0).take(order, 1).T)[-1, :-1] ** 2
            cumulative_r_squared = adjust_r_squared(gains.cumsum(), column_dfs[order[:-1]].cumsum())
            shapley_values += np.bincount(
                entry_positions[order[:-1]], np.diff(cumulative_r_squared, prepend=0), player_count
            )[positions]
    return shapley_values / (2 * pair_count)
