"""Ridge regression for several subsets of the regressors at once."""

import numpy as np

_MIN_PENALTY = 1e-9  # relative to a regressor's sum of squares, so that every system has a solution


def solve_ridge(
    columns: np.ndarray, masks: np.ndarray, prior_scales: np.ndarray, row_count: float, absorbed_df: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients (subsets, regressors) and each subset's residual variance.

    `columns` holds the regressors and then the response. `masks` is (subsets, regressors). Coefficient j has a normal
    prior with standard deviation 1 / `prior_scales[j]`.
    """
    gram = columns @ columns.T
    norms = np.sqrt(np.diag(gram)[:-1]).clip(min=1e-150)
    correlations, cross_products = gram[:-1, :-1] / norms / norms[:, None], gram[:-1, -1] / norms
    identity, is_used = np.eye(len(norms)), masks.any(axis=0)

    def solve_subsets(subsets: np.ndarray, penalties: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        systems = correlations * subsets[:, None] * subsets[:, :, None] + (penalties + _MIN_PENALTY) * identity
        scaled = np.linalg.solve(systems, (cross_products * subsets)[..., None])[..., 0]
        rss = gram[-1, -1] - 2 * scaled @ cross_products + np.einsum("ij,ij->i", scaled @ correlations, scaled)
        df = np.maximum(row_count - subsets.sum(axis=1) - absorbed_df, row_count / 4)
        return scaled / norms, rss.clip(min=0) / df

    [noise_variance] = solve_subsets(is_used[None], 0)[1]
    return solve_subsets(masks, np.minimum(noise_variance * (prior_scales / norms) ** 2, 1e12))
