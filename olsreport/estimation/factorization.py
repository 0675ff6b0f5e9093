"""First pass: reduces the rows to one small triangular factor R, with R'R = [X y]' W [X y] after centering."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from olsreport.design.batches import Batch, BatchStream

# Cross-products are several times faster than QR, but square the condition number. They are used only where QR would
# take a noticeable time (rows x columns²), and kept only if they leave about ten digits.
CHOLESKY_MIN_WORK = 1e8
MAX_EXACT_CONDITION, MAX_ITERATED_CONDITION = 2e3, 2e4
_MIN_PIVOT, _PANEL_SIZE = 1e-11, 64


def compute_center(sample: Batch) -> np.ndarray:
    """Return a shift for each design column and then the response, from `sample`.

    Any shift is algebraically exact, and one near the mean preserves precision.
    """
    center = np.zeros(sample.matrix.column_count + 1)
    center[sample.matrix.column_indices[1:]] = sample.matrix.dense[1:].mean(axis=1)
    center[-1] = sample.y.mean()
    return center


def factorize_qr(rows: BatchStream, center: np.ndarray) -> np.ndarray:
    """Return R from a Householder QR of each batch of `rows`, and then of the stacked factors."""

    def merge_factors(factor: np.ndarray, other_factor: np.ndarray) -> np.ndarray:
        return compute_r_factor(np.vstack([factor, other_factor]))

    def reduce_batch(batch: Batch) -> np.ndarray:
        factor = np.zeros((0, len(center)))
        for chunk in batch.iter_chunks():
            augmented = np.vstack([chunk.matrix.subtract_center(center).to_dense(), chunk.y - center[-1]])
            factor = merge_factors(factor, chunk.apply_sqrt_weights(augmented).T)
        return factor

    factors = rows.map(reduce_batch, "Fitting")
    merged_factor = next(factors)
    for factor in factors:
        merged_factor = merge_factors(merged_factor, factor)
    return np.vstack([merged_factor, np.zeros((len(center) - len(merged_factor), len(center)))])


def factorize_cholesky(
    rows: BatchStream, center: np.ndarray, gram: np.ndarray | None, max_condition: float
) -> np.ndarray | None:
    """Return the Cholesky factor of the cross-products, or None if its condition number reaches `max_condition`."""

    def reduce_batch(batch: Batch) -> np.ndarray:
        augmented = batch.matrix.append_columns(batch.y[None])
        return replace(
            augmented, dense=np.subtract(augmented.dense, center[augmented.column_indices, None], out=augmented.dense)
        ).compute_gram(batch.weights)

    if gram is None:
        gram = sum(rows.map(reduce_batch, "Fitting"), np.zeros((len(center), len(center))))
    dense_indices = set(rows.sample.matrix.column_indices.tolist()) | {len(center) - 1}
    factor = np.zeros_like(gram)
    for j in range(len(gram)):
        if j % _PANEL_SIZE == 0:  # subtracting earlier rows one panel at a time is much faster for a wide design
            start, panel = j, gram[j : j + _PANEL_SIZE, j:] - factor[:j, j : j + _PANEL_SIZE].T @ factor[:j, j:]
        row = panel[j - start, j - start :] - factor[start:j, j] @ factor[start:j, j:]
        if row[0] > _MIN_PIVOT * gram[j, j]:
            factor[j, j:] = row / np.sqrt(row[0])
        elif j in dense_indices and gram[j, j] > 0:
            return None  # a zero pivot proves collinearity for dummies, but a dense column may be only nearly so
    kept_indices = np.flatnonzero(np.diag(factor))
    return factor if estimate_condition_number(factor[np.ix_(kept_indices, kept_indices)]) < max_condition else None


def estimate_condition_number(r_factor: np.ndarray) -> float:
    """Return the root of the summed variance inflation factors, which is near the scaled condition number."""
    scaled = r_factor / np.linalg.norm(r_factor, axis=0)
    return float(np.linalg.norm(invert_triangular(scaled)))


def compute_r_factor(columns: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def invert_triangular(r_factor: np.ndarray) -> np.ndarray:
    return solve_triangular(r_factor, np.eye(len(r_factor)), check_finite=False)
