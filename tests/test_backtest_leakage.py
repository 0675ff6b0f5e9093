"""The backtest's forecast of a period does not depend on that period's value."""

import numpy as np
import pandas as pd
import pytest

import olsreport

SPIKE, LAST_VALUE_SHIFT = 10, 8


def compute_backtest_sse(values, frequency):
    """Return the sum of the backtest's squared errors, one period ahead."""
    table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=len(values), freq=frequency), "y": values})
    backtest = olsreport.analyze(table, target="y", ahead=1, cross_check="off").to_dict()["backtest"]
    assert backtest["horizon"] == 1
    return backtest["origins"] * backtest["error"] ** 2


@pytest.mark.parametrize(("period_count", "frequency", "cycle"), [(12, "D", 7), (15, "D", 7), (18, "MS", 12)])
def test_backtest_cannot_predict_both_continuations_of_one_series(period_count, frequency, cycle):
    """Two series differ only in the last value, which in one repeats a spike from `cycle` periods before.

    Without leakage both get the same forecast f of that value, and (a - f)² + (b - f)² >= (a - b)² / 2 for every f.
    The other folds' errors are near 0, so weights that have seen the last fold take the sum below that bound.
    The last period must be one of the folds.
    """
    values = 100 + np.random.default_rng(0).normal(0, 0.01, period_count)
    values[-1 - cycle] += SPIKE
    shifted_values = np.append(values[:-1], values[-1] + LAST_VALUE_SHIFT)
    total_sse = compute_backtest_sse(values, frequency) + compute_backtest_sse(shifted_values, frequency)
    assert total_sse >= LAST_VALUE_SHIFT**2 / 2
