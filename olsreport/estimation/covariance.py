"""A covariance of the coefficients in factored form, with its standard errors and Wald test."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from olsreport.estimation.distributions import compute_wald_p

# Above this regressor count, one covariance matrix is faster than whitening each contrast, though less accurate.
WIDE_DESIGN_THRESHOLD = 100


def transform_contrasts(contrasts: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return `contrasts` in the whitened coordinates of `basis`, skipping their all-zero columns."""
    column_indices = np.flatnonzero(contrasts.any(axis=0))
    return contrasts[:, column_indices] @ basis[column_indices]


class Hypothesis(NamedTuple):
    """The hypothesis that `contrasts` are zero, recombined so that they are orthonormal once whitened."""

    column_indices: np.ndarray
    """The design columns that the contrasts involve."""
    contrasts: np.ndarray
    """The contrasts, restricted to `column_indices`."""
    span: np.ndarray
    """The whitened contrasts, as columns."""

    @classmethod
    def from_contrasts(cls, contrasts: np.ndarray, basis: np.ndarray) -> Hypothesis:
        column_indices = np.flatnonzero(contrasts.any(axis=0))
        span, r_factor = np.linalg.qr((contrasts[:, column_indices] @ basis[column_indices]).T)
        return cls(column_indices, np.linalg.lstsq(r_factor.T, contrasts[:, column_indices])[0], span)


@dataclass(frozen=True)
class Covariance:
    """An estimate of the coefficients, whose covariance is basis x meat x basis'."""

    kind: str
    """`classical`, `robust`, `cluster`, `gls`, `regional`, or `shared` for clusters that the user did not name."""
    coefficients: np.ndarray
    basis: np.ndarray
    meat: np.ndarray | float
    df: float

    def compute_covariance(self, whitened: np.ndarray) -> np.ndarray:
        """Return the covariance of `whitened`, whose rows are directions in whitened coordinates."""
        return np.dot(whitened, self.meat) @ whitened.T

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self.compute_covariance(self.basis)

    def compute_standard_errors(self, contrasts: np.ndarray) -> np.ndarray:
        if len(self.basis) > WIDE_DESIGN_THRESHOLD:
            column_indices = np.flatnonzero(contrasts.any(axis=0))
            is_sparse = len(column_indices) < WIDE_DESIGN_THRESHOLD
            restricted, matrix = (
                (contrasts[:, column_indices], self._matrix[np.ix_(column_indices, column_indices)])
                if is_sparse
                else (contrasts, self._matrix)
            )
            return np.sqrt(np.einsum("ij,ij->i", restricted @ matrix, restricted).clip(min=0))
        whitened = contrasts @ self.basis
        return np.sqrt(np.einsum("ij,ij->i", np.dot(whitened, self.meat), whitened).clip(min=0))

    def compute_p_value(self, hypothesis: Hypothesis, robust_df: float) -> float:
        """Return the Wald p-value of `hypothesis`, which must be whitened by this covariance's basis.

        The result is NaN if there are too few clusters for the number of contrasts.
        """
        contrast_count = len(hypothesis.contrasts)
        estimates = hypothesis.contrasts @ self.coefficients[hypothesis.column_indices]
        df = min(self.df, max(robust_df, contrast_count)) if self.kind == "robust" else self.df
        if self.kind in ("cluster", "shared"):
            if contrast_count > df / (2 if self.kind == "shared" else 1):
                return np.nan
            estimates, df = (
                estimates * np.sqrt((df - contrast_count + 1) / df),
                df - contrast_count + 1,
            )  # Hotelling's T²
        if np.ndim(self.meat) == 0:
            return float(special.fdtrc(contrast_count, df, estimates @ estimates / contrast_count / self.meat))
        if len(self.basis) > WIDE_DESIGN_THRESHOLD:
            return compute_wald_p(
                estimates,
                hypothesis.contrasts
                @ self._matrix[np.ix_(hypothesis.column_indices, hypothesis.column_indices)]
                @ hypothesis.contrasts.T,
                df,
            )
        return compute_wald_p(estimates, self.compute_covariance(hypothesis.span.T), df)
