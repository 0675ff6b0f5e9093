"""Computes the residuals and X'e in twice the working precision, from error-free sums and products.

`longdouble` is not sufficient: it is the same as double on Windows and Apple silicon.
"""

import math

import numpy as np

from olsreport.design.batches import Batch, BatchStream

_SPLITTER = 2.0**27 + 1  # Veltkamp's constant for 53-bit significands


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _split_significand(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = a * _SPLITTER
    high = scaled - (scaled - a)
    return high, a - high


def _two_product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split_significand(a), _split_significand(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _sum_compensated(values: np.ndarray) -> tuple[float, float]:
    """Return the sum of `values` as a high and a low part, by Rump's extraction.

    The leading parts are multiples of one power of two, so they add without error.
    """
    pivot = math.ldexp(1, math.frexp(float(np.abs(values).max()) * (len(values) + 2))[1])
    leading = (values + pivot) - pivot
    return float(leading.sum()), float((values - leading).sum())


def _compute_batch_gradient(batch: Batch, beta: np.ndarray) -> tuple[np.ndarray, float]:
    matrix = batch.matrix
    high, low = batch.y, np.zeros(len(batch))
    for row, coefficient in zip(matrix.dense, beta[matrix.column_indices], strict=True):
        product, product_error = _two_product(row, -coefficient)
        high, sum_error = _two_sum(high, product)
        low += product_error + sum_error
    for codes, column_indices in matrix.coded_blocks:
        high, sum_error = _two_sum(high, -np.append(beta, 0)[column_indices][codes])
        low += sum_error
    residuals, low = _two_sum(high, low)
    high, low = (residuals, low) if batch.weights is None else (residuals * batch.weights, low * batch.weights)
    parts = np.zeros((2, matrix.column_count))
    parts[0] = matrix.rmatvec(high)
    for index, row in zip(matrix.column_indices, matrix.dense, strict=True):
        product, product_error = _two_product(row, high)
        parts[:, index] = _sum_compensated(product)
        parts[1, index] += product_error.sum() + row @ low
    return parts, float(residuals @ high)


def compute_exact_gradient(rows: BatchStream, beta: np.ndarray) -> tuple[np.ndarray, float]:
    """Return X'We and e'We at `beta`, for the uncentered columns of `rows`."""
    batch_results = list(rows.map(lambda batch: _compute_batch_gradient(batch, beta), "Refining"))
    parts = np.concatenate([parts for parts, _ in batch_results])
    return np.array([math.fsum(column) for column in parts.T]), math.fsum(rss for _, rss in batch_results)
