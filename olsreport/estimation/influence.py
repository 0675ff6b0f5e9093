"""Finds the outliers and the influential rows of a least-squares fit, even where several mask each other."""

import numpy as np
from scipy import special

from olsreport.design.batches import Batch
from olsreport.estimation.distributions import compute_two_sided_p
from olsreport.estimation.residuals import LEVERAGE_ONE_THRESHOLD, compute_row_statistics
from olsreport.estimation.solution import Solution
from olsreport.results.plot_data import RowStatistics

OUTLIER_ALPHA = 0.05  # after Bonferroni
# Rows above either threshold, in standard deviations and in mean leverages, may be masking each other.
CANDIDATE_RESIDUAL, CANDIDATE_LEVERAGE = 2.5, 8
MAX_CANDIDATE_FRACTION = 0.1  # a larger fraction of the rows belongs to the distribution
MASKED_OUTLIER_ALPHA = (
    1e-4  # after Bonferroni; strict, because excluding the largest residuals understates the variance
)
MIN_UNMASKING_DF = 5


def compute_cook_cutoff(solution: Solution) -> float:
    """Return the median of F. A row with a larger Cook's distance moves the fit out of its 50% confidence region."""
    return float(special.fdtri(len(solution.kept_indices), solution.df, 0.5))


def flag_rows(
    solution: Solution, batch: Batch, relative_variance: np.ndarray | float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the outliers and of the influential rows of `batch`.

    `relative_variance` is each row's variance as a multiple of the pooled variance.
    """
    row_statistics = compute_row_statistics(solution, batch)
    squares = row_statistics.studentized**2 / relative_variance
    studentized = np.sqrt(squares * (solution.df - 1) / (solution.df - squares).clip(min=1e-12))
    is_outlier = compute_two_sided_p(studentized, solution.df - 1) * solution.observation_count < OUTLIER_ALPHA
    has_high_leverage = (
        row_statistics.within_leverage > CANDIDATE_LEVERAGE * len(solution.kept_indices) / solution.observation_count
    )
    is_candidate = (has_high_leverage | (squares > CANDIDATE_RESIDUAL**2)) & (
        row_statistics.leverage < LEVERAGE_ONE_THRESHOLD
    )
    is_masked = _find_masked_outliers(solution, batch, row_statistics, is_candidate, relative_variance) & ~is_outlier
    return is_outlier | is_masked, (row_statistics.cooks_distance > compute_cook_cutoff(solution)) | (
        is_masked & has_high_leverage
    )


def _find_masked_outliers(
    solution: Solution,
    batch: Batch,
    row_statistics: RowStatistics,
    is_candidate: np.ndarray,
    relative_variance: np.ndarray | float,
) -> np.ndarray:
    """Return a mask of the outliers of the fit that excludes `is_candidate`. That fit is a downdate, with no pass."""
    df = solution.df - int(is_candidate.sum())
    if not 0 < is_candidate.sum() <= MAX_CANDIDATE_FRACTION * solution.observation_count or df < MIN_UNMASKING_DF:
        return np.zeros(len(batch), bool)
    q_matrix = batch.apply_sqrt_weights(solution.compute_q_matrix(batch.matrix))
    residuals = batch.apply_sqrt_weights(row_statistics.residual)
    hat = q_matrix.T @ q_matrix[:, is_candidate]
    # A direction that only the candidates identify, such as a rare level's, keeps its fitted coefficient.
    eigenvalues, eigenvectors = np.linalg.eigh(np.eye(hat.shape[1]) - hat[is_candidate])
    inverse = (
        eigenvectors
        * np.where(eigenvalues > 1 - LEVERAGE_ONE_THRESHOLD, 1 / eigenvalues.clip(min=1 - LEVERAGE_ONE_THRESHOLD), 0)
        @ eigenvectors.T
    )
    deleted_residuals = inverse @ residuals[is_candidate]
    variance = max(solution.rss - residuals[is_candidate] @ deleted_residuals, 1e-12 * solution.rss) / df
    leverage = row_statistics.leverage + np.einsum("ij,ij->i", hat @ inverse, hat)
    standard_errors = np.sqrt(variance * relative_variance * (1 + leverage))
    return (
        compute_two_sided_p((residuals + hat @ deleted_residuals) / standard_errors, df) * solution.observation_count
        < MASKED_OUTLIER_ALPHA
    )
