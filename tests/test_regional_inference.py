"""Inference on features that vary only by region and period, with errors clustered by region."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

from olsreport import analyze
from olsreport.design.error_structure import AR1Parameters
from olsreport.estimation.reml import SerialOrder
from olsreport.preprocessing import dataset


def make_regional_table(seed, drift=0, effect=0, has_store_column=True):
    """Return 8 regions of 6 stores or transactions over 25 weeks. `effect` is the true slope of sales on adverts."""
    rng = np.random.default_rng(seed)
    week, store = np.divmod(np.arange(48 * 25), 48)
    region, shocks = store // 6, rng.normal(size=(2, 8, 25))
    adverts, shocks = (shocks.cumsum(axis=2) * drift if drift else shocks)[:, region, week]
    data = pd.DataFrame({"date": pd.Timestamp("2023-01-02") + pd.to_timedelta(7 * week, "D")})
    data = data.assign(
        store=[f"S{index}" for index in store], region=[f"R{index}" for index in region], adverts=adverts
    )
    data["staff"] = rng.normal(size=len(data))
    data["sales"] = 100 + 8 * shocks + effect * adverts + data.staff + rng.normal(0, 5, len(data))
    return data if has_store_column else data.drop(columns="store").sample(frac=0.9, random_state=0)


def analyze_feature(data, column="adverts"):
    return analyze(data, target="sales", cross_check="off").features.loc[column]


@pytest.mark.parametrize("has_store_column", [True, False], ids=["panel", "transactions"])
def test_regional_feature_interval_matches_regression_on_region_means(has_store_column):
    data = make_regional_table(0, effect=3, has_store_column=has_store_column)
    means = data.groupby(["region", "date"], as_index=False).mean(numeric_only=True)
    reference = smf.ols("sales ~ adverts + region + C(date)", means).fit()
    adverts = analyze_feature(data)
    assert adverts.verdict == "matters"
    margin = (adverts.effect_high - adverts.effect_low) / 2 / adverts.effect
    assert margin == approx(1.97 / reference.tvalues["adverts"], rel=0.15)


@pytest.mark.parametrize("has_store_column", [True, False], ids=["panel", "transactions"])
def test_independent_regional_random_walks_are_not_significant(has_store_column):
    assert (
        np.median(
            [
                analyze_feature(make_regional_table(seed, drift=0.4, has_store_column=has_store_column)).p_value
                for seed in range(9)
            ]
        )
        > 0.2
    )


def test_store_level_feature_keeps_precision_with_region_column():
    data = make_regional_table(1)
    with_region, without_region = analyze_feature(data, "staff"), analyze_feature(data.drop(columns="region"), "staff")
    assert with_region.effect_high - with_region.effect_low < 1.25 * (
        without_region.effect_high - without_region.effect_low
    )


def test_streamed_p_value_matches_in_memory(monkeypatch):
    data, options = make_regional_table(2, effect=1), {"formula": "sales ~ adverts + staff + region"}
    expected = analyze(data, **options).features.p_value["adverts"]
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", 400)
    assert analyze(data, **options).features.p_value["adverts"] == approx(expected, rel=1e-6)


def test_ar1_sandwich_meat_matches_dense_covariance():
    units, period_index = np.array([0, 0, 0, 1, 1, 1]), np.array([0.0, 1, 4, 0, 2, 3])
    columns = np.random.default_rng(0).normal(size=(2, 6))
    covariance = 0.3 / (1 - 0.8**2) * 0.8 ** np.abs(period_index - period_index[:, None]) * (
        units == units[:, None]
    ) + 0.7 * np.eye(6)
    assert SerialOrder.from_periods(units, period_index).compute_meat(columns, AR1Parameters(0.8, 0.3)) == approx(
        columns @ covariance @ columns.T
    )
