"""Events, rates and amounts whose zeros, ties or unequal means mislead the usual fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import get_finding
from pytest import approx
from statsmodels.genmod.families import Poisson

from olsreport import analyze


def make_survival_table(row_count=600):
    rng = np.random.default_rng(0)
    plan, age = rng.choice(["a", "b"], row_count), rng.normal(50, 10, row_count).round(1)
    durations = rng.exponential(1 / np.exp(-4 + 0.03 * age + 0.5 * (plan == "b")))
    months = np.minimum(durations, 12).round(2) + 0.01
    return pd.DataFrame({"age": age, "plan": plan, "months": months, "y": (durations < 12) * 1})


def make_order_lines(id_name):
    rng = np.random.default_rng(1)
    orders = np.repeat(np.arange(250), rng.integers(1, 9, 250))
    columns = {"channel": rng.choice(["a", "b"], 250), "distance": rng.normal(size=250), "y": rng.random(250) < 0.3}
    table = pd.DataFrame({id_name: 1000 + orders, **{name: values[orders] for name, values in columns.items()}})
    return table.assign(weight=rng.normal(size=len(table)))


def make_store_panel():
    rng = np.random.default_rng(0)
    stores, promo = np.repeat(np.arange(25), 24), rng.integers(0, 2, 600)
    means = np.exp(rng.normal(4, 1, 25)[stores] + np.log(1.3) * promo)
    months = np.tile(pd.date_range("2022-01-01", periods=24, freq="MS"), 25)
    names = [f"s{store}" for store in stores]
    return pd.DataFrame({"store": names, "month": months, "promo": promo, "y": means * rng.gamma(8, 1 / 8, 600)})


@pytest.mark.parametrize("has_dates", [False, True])
def test_survival_model_keeps_censored_ties_and_ignores_row_order(has_dates):
    table = make_survival_table()
    expected = smf.glm("y ~ age + plan", table, family=Poisson(), exposure=table.months).fit().params["plan[T.b]"]
    table = table.assign(date=pd.date_range("2022-01-01", periods=600)) if has_dates else table
    analysis = analyze(table, exposure="months")
    assert analysis.to_dict()["chosen"]["rows"] == 600
    assert analysis.features.loc["plan", "effect_percent"] == approx(100 * np.expm1(expected), rel=0.1)


@pytest.mark.parametrize(
    ("id_name", "prefix", "features"),
    [("invoice", "", None), ("booking", "A", None), ("order_id", "", ["channel", "distance"])],
)
def test_orders_are_the_observations_under_any_id(id_name, prefix, features):
    table = make_order_lines(id_name)
    table[id_name] = prefix + table[id_name].astype(str)
    analysis = analyze(table, **({"features": features} if features else {}))
    assert get_finding(analysis, "row-meaning")["columns"] == [id_name]
    by_order = analyze(table.drop_duplicates(id_name)[["channel", "distance", "y"]])
    assert analysis.features.loc["distance", "p_value"] == approx(by_order.features.loc["distance", "p_value"], abs=0.2)
    assert analysis.features.loc["channel", "p_value"] > by_order.features.loc["channel", "p_value"] / 3


@pytest.mark.parametrize("zero_count", [0, 1, 20])
def test_panel_of_amounts_keeps_the_log_link_and_its_smallest_store(zero_count):
    table = make_store_panel()
    table.loc[np.arange(zero_count) * 29, "y"] = 0
    analysis = analyze(table)
    assert (analysis.to_dict()["chosen"]["scale"], analysis.to_dict()["chosen"]["penalised"]) == ("log", False)
    smallest_store = table[table.store == table.groupby("store").y.mean().idxmin()]
    assert analysis.predict(smallest_store).estimate.mean() == approx(smallest_store.y.mean(), rel=0.1)


def test_duration_named_time_is_not_the_time_index():
    table = make_survival_table().assign(months=lambda table: np.ceil(table.months).astype(int))
    assert analyze(table.rename(columns={"months": "time"}), exposure="time").to_dict()["model"]["time"] == []


def test_exposure_is_not_taken_for_a_panel_unit():
    rng = np.random.default_rng(0)
    service = rng.permutation(np.arange(100, 3500, 100))
    table = pd.DataFrame({"period": np.tile([60, 75], 17), "load": rng.normal(size=34), "service": service})
    selected = analyze(table.assign(y=rng.poisson(service / 200)), exposure="service").to_dict()["chosen"]
    assert (selected["family"], selected["unit"]) == ("poisson", None)


def test_null_p_values_between_sparse_groups_are_not_biased_toward_zero():
    p_values = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        ads = np.repeat(np.arange(900), 4)
        levels = rng.choice(list("abcdefghijk"), 900, p=[0.6, 0.376, *[0.024 / 9] * 9])
        is_called = rng.random(3600) < 1 / (1 + np.exp(4 - rng.normal(0, 2, 900)[ads]))
        table = pd.DataFrame({"ad_id": ads, "level": levels[ads], "age": rng.normal(size=3600), "y": is_called})
        p_values.append(analyze(table, cross_check="off").features.loc["level", "p_value"])
    assert np.mean(p_values) > 0.3


def test_frequency_is_inferred_when_positive_merges_levels():
    cells = pd.MultiIndex.from_product([["low", "mid", "top"], list("abc"), list("pq")], names=["y", "area", "kind"])
    table = cells.to_frame(index=False).assign(Freq=np.random.default_rng(0).integers(5, 60, 18))
    assert analyze(table, target="y", positive="top").to_dict()["chosen"]["rows"] == table.Freq.sum()


def test_interval_of_one_trial_covers_both_outcomes():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": rng.normal(size=100), "visits": rng.integers(50, 200, 100)})
    analysis = analyze(table.assign(y=rng.binomial(table.visits, 0.2)), trials="visits")
    [single_trial] = analysis.predict({"price": [0], "visits": [1]}).itertuples()
    [rate] = analysis.predict({"price": [0]}).itertuples()
    assert (single_trial.low, single_trial.high) == (0, 1)
    assert 0.17 < rate.low < 0.2 < rate.high < 0.23


def test_blank_target_is_not_described_as_a_level():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=800), "y": rng.choice(["yes", "no", None], 800, p=[0.3, 0.5, 0.2])})
    analysis = analyze(table, target="y")
    assert get_finding(analysis, "rows-dropped")
    assert not get_finding(analysis, "spelling")
