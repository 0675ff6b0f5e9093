"""Every figure comes from the same fitted model, and is about the mean."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.special import softmax

from olsreport import analyze
from olsreport.estimation import gls
from olsreport.estimation.model import FittedModel
from olsreport.estimation.solution import solve_from_factor


def make_series(row_count=120, **columns):
    return pd.DataFrame({"date": pd.date_range("2022-01-03", periods=row_count, freq="7D"), **columns})


def make_autocorrelated_series():
    rng = np.random.default_rng(3)
    price = lfilter([1], [1, -0.6], rng.normal(size=70))
    return make_series(70, price=price, sales=100 - 3 * price + lfilter([1], [1, -0.85], 3 * rng.normal(size=70)))


def test_fitted_model_holds_no_rows():
    assert not {"Dataset", "Rows", "Batch", "Records"} & {getattr(f.type, "__name__", "") for f in fields(FittedModel)}


def test_log_link_compares_means_where_a_logged_target_would_reverse_the_sign():
    rng = np.random.default_rng(0)
    upsell, tenure = rng.integers(0, 2, 4000), rng.normal(size=4000)
    sigma = np.where(upsell, 1.0, 0.5)
    basket = (50 + 9 * upsell) * np.exp(0.5 * tenure + sigma * rng.normal(size=4000) - sigma**2 / 2)
    table = pd.DataFrame({"upsell": upsell, "tenure": tenure, "basket": basket})
    result = analyze(table).to_dict()
    reference = sm.GLM(basket, sm.add_constant(table[["upsell", "tenure"]]), sm.families.Poisson()).fit()
    assert (result["chosen"]["family"], result["chosen"]["scale"]) == ("poisson", "log")
    assert [row["estimate"] for row in result["chosen"]["coefficients"]] == approx(list(reference.params), rel=1e-6)
    assert result["features"][0]["effect_percent_low"] < 18 < result["features"][0]["effect_percent_high"]
    assert result["cross_check"]["status"] == "agrees"
    assert analyze(table, formula="log(basket) ~ upsell + tenure").features.effect["upsell"] < 0


def test_log_link_takes_zeros_and_its_intervals_cover():
    rng = np.random.default_rng(1)
    x = rng.normal(size=3000)
    table = pd.DataFrame({"x": x, "spend": np.exp(3 + 0.9 * x) * rng.gamma(4, 0.25, 3000) * (rng.random(3000) < 0.8)})
    analysis = analyze(table[:1000])
    predictions = analysis.predict(table[1000:][["x"]])
    assert analysis.to_dict()["chosen"]["scale"] == "log"
    assert 0.93 < table.spend[1000:].between(predictions.low, predictions.high).mean() < 0.995


def test_coefficient_table_effect_and_what_if_agree_under_autocorrelation():
    analysis = analyze(make_autocorrelated_series(), what_if="price=+1")
    result = analysis.to_dict()
    [slope] = [row["estimate"] for row in result["chosen"]["coefficients"] if row["term"] == "price"]
    assert slope != approx(analysis.coefficients.estimate["price"], rel=0.02)
    assert result["what_if"][0]["difference"] == approx(slope)
    assert analysis.cross_check.status == "agrees"


def test_cross_check_covers_the_gls_coefficients(monkeypatch):
    whiten_rows = gls.whiten_rows

    def whiten_wrongly(columns, order, parameters, *arguments):
        return whiten_rows(columns, order, parameters._replace(rho=0.99 * parameters.rho), *arguments)

    monkeypatch.setattr(gls, "whiten_rows", whiten_wrongly)
    assert analyze(make_autocorrelated_series()).cross_check.status == "disagrees"


@pytest.mark.parametrize("seed", range(3))
def test_probability_does_not_jump_after_the_last_day(seed):
    rng = np.random.default_rng(seed)
    load = rng.normal(size=500)
    outage = (rng.random(500) < 1 / (1 + np.exp(1.5 - 1.5 * load))) * 1
    dates = pd.date_range("2023-01-01", periods=501)
    analysis = analyze(pd.DataFrame({"date": dates[:-1], "load": load, "outage": outage}), target="outage")
    within, after = analysis.predict({"date": list(dates[-2:]), "load": [-1, -1]}).itertuples()
    assert within.low < after.estimate < within.high
    assert 0 < after.low < after.estimate < after.high < 0.25


def test_forecast_of_counts_follows_their_exposure():
    rng = np.random.default_rng(5)
    hours = rng.uniform(100, 2000, 80)
    analysis = analyze(make_series(80, hours=hours, faults=rng.poisson(0.02 * hours)), exposure="hours")
    predictions = analysis.predict({"date": ["2023-07-17", "2023-07-24"], "hours": [200, 2000]})
    assert list(predictions.estimate) == approx([4, 40], rel=0.15)
    assert analysis.to_dict()["latest"]["expected"] == approx(0.02, rel=0.15)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("has_intercept", [True, False])
def test_only_columns_spanned_by_earlier_ones_are_dropped(seed, has_intercept):
    rng = np.random.default_rng(seed)
    # Sparse indicators make many exact dependencies, between columns that are independent.
    matrix = np.column_stack([np.ones(14), rng.random((14, 24)) < 0.1])
    response, first_index = rng.normal(size=14), 0 if has_intercept else 1
    factor = np.linalg.qr(np.vstack([np.column_stack([matrix, response]), np.zeros((12, 26))]), mode="r")
    solution = solve_from_factor(factor, np.zeros(26), 14, has_intercept)
    ranks = [0, *(np.linalg.matrix_rank(matrix[:, first_index : end + 1]) for end in range(first_index, 25))]
    assert list(solution.kept_indices) == list(first_index + np.flatnonzero(np.diff(ranks)))
    assert all(matrix @ vector == approx(0, abs=1e-10) for vector in solution.null_vectors.values())
    design = matrix[:, first_index:]
    assert matrix @ solution.beta == approx(design @ np.linalg.lstsq(design, response)[0], abs=1e-10)


@pytest.mark.parametrize("sample_rows", [100, 3000])
@pytest.mark.parametrize("outlying_load", [12, 40, 400, -400])
def test_irls_converges_with_a_row_of_high_leverage(sample_rows, outlying_load, monkeypatch):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"load": rng.normal(size=3000), "hours": 1.0})
    table["faults"] = rng.poisson(np.exp(0.5 * table.load))
    table.loc[1234, ["load", "faults"]] = outlying_load, 1
    # The score equation of the slope, with the intercept profiled out.
    mean_load = np.average(table.load, weights=table.faults)
    expected = brentq(lambda slope: softmax(slope * table.load) @ table.load - mean_load, -1, 1)
    monkeypatch.setattr("olsreport.preprocessing.dataset.SAMPLE_ROWS", sample_rows)
    analysis = analyze(table, formula="faults ~ load", exposure="hours")
    assert analysis.to_dict()["chosen"]["coefficients"][1]["estimate"] == approx(expected, rel=1e-2)
    assert analysis.cross_check.status == "agrees"


def test_interval_of_a_forecast_total_covers_a_random_walk():
    covered_count = 0
    for seed in range(30):
        sales = 500 + np.random.default_rng(seed).normal(0, 5, 72).cumsum()
        total = analyze(make_series(60, sales=sales[:60]), ahead=12, cross_check="off").to_dict()["forecast_total"]
        covered_count += total["low"] <= sales[60:].sum() <= total["high"]
    assert covered_count >= 26


@pytest.mark.parametrize("sample_rows", [200, 3000])
@pytest.mark.parametrize("seed", range(6))
def test_log_link_solves_its_score_equations_on_heavy_tails(seed, sample_rows, monkeypatch):
    rng = np.random.default_rng(seed)
    features = rng.standard_cauchy((3000, 2))
    cost = np.exp(np.clip(features @ [0.5, -0.7], -4, 4) + rng.normal(0, 2, 3000))
    table = pd.DataFrame({"a": features[:, 0], "b": features[:, 1], "hours": 1.0, "cost": cost})
    monkeypatch.setattr("olsreport.preprocessing.dataset.SAMPLE_ROWS", sample_rows)
    analysis = analyze(table, formula="cost ~ a + b", exposure="hours")
    design = sm.add_constant(features)
    means = np.exp(design @ [row["estimate"] for row in analysis.to_dict()["chosen"]["coefficients"]])
    score = design.T @ (cost - means)
    assert score @ np.linalg.solve(design.T * means @ design, score) < 0.05 * cost.mean()
    assert analysis.cross_check.status == "agrees"


def test_explained_variation_is_stated_out_of_sample():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal(size=(20, 4)), columns=list("abcd"))
    table["y"] = 3 * table.a + rng.normal(size=20)
    loo_residuals = sm.OLS(table.y, sm.add_constant(table[list("abcd")])).fit().get_influence().resid_press
    expected = 1 - np.mean(loo_residuals**2) / table.y.var()
    assert f"explains {expected:.0%} of the variation" in " ".join(repr(analyze(table)).split())


def test_exponential_growth_takes_the_log_link_and_not_breaks_or_lags():
    rng, size = np.random.default_rng(0), np.exp(3 * np.arange(120) / 120)
    for _ in range(12):
        noisy_sizes = size * rng.lognormal(0, 0.1, (2, 120))
        table = pd.DataFrame({"date": pd.date_range("2015", periods=120, freq="MS"), "staff": noisy_sizes[0]})
        assert analyze(table.assign(y=noisy_sizes[1]), cross_check="off").to_dict()["chosen"]["scale"] == "log"
