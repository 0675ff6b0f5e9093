"""Prediction intervals and totals with `weights`, against weighted least squares in statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import olsreport

# olsreport calibrates its intervals on the residuals' quantiles, so they match the normal-theory ones only roughly.
WIDTH_TOLERANCE = 0.15


@pytest.fixture(scope="module")
def weighted_table():
    random = np.random.default_rng(0)
    x, weight = random.uniform(0, 10, 1500), random.choice([0.25, 1, 4, 16], 1500)
    return pd.DataFrame({"x": x, "weight": weight, "y": 2 * x - 5 + random.normal(size=1500) / np.sqrt(weight)})


def fit_reference(table):
    return sm.WLS(table.y, sm.add_constant(table.x), weights=table.weight).fit()


def predict_rows(table, new_rows, plain):
    return olsreport.analyze(table, target="y", weights="weight", predict=new_rows, plain=plain).to_dict()


@pytest.mark.parametrize("plain", [False, True])
def test_prediction_intervals_use_each_rows_weight(weighted_table, plain):
    new_rows = pd.DataFrame({"x": [2.0, 4.0, 6.0, 8.0], "weight": [0.25, 1, 4, 16]})
    reference = fit_reference(weighted_table).get_prediction(sm.add_constant(new_rows.x), weights=new_rows.weight)
    expected_low, expected_high = reference.conf_int(obs=True).T
    predictions = pd.DataFrame(predict_rows(weighted_table, new_rows, plain)["predictions"])
    np.testing.assert_allclose(predictions.estimate, reference.predicted_mean, rtol=1e-6)
    np.testing.assert_allclose(predictions.high - predictions.low, expected_high - expected_low, rtol=WIDTH_TOLERANCE)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("weights", [[0.25, 0.25, 1, 16], [4, 16, 16, 16]])
def test_total_interval_uses_each_rows_weight(weighted_table, weights, plain):
    new_rows = pd.DataFrame({"x": [2.0, 4.0, 6.0, 8.0], "weight": weights})
    reference, gradient = fit_reference(weighted_table), np.array([len(new_rows), new_rows.x.sum()])
    variance = gradient @ reference.cov_params() @ gradient + reference.scale * (1 / new_rows.weight).sum()
    expected_width = 2 * stats.t.ppf(0.975, reference.df_resid) * np.sqrt(variance)
    total = predict_rows(weighted_table, new_rows, plain)["forecast_total"]
    assert total["estimate"] == pytest.approx(gradient @ reference.params, rel=1e-6)
    assert total["high"] - total["low"] == pytest.approx(expected_width, rel=WIDTH_TOLERANCE)
