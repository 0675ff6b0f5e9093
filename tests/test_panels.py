"""Detection of units, groupings and duplicate rows, and tests of each feature at its aggregation level."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from olsreport import InputError, analyze
from olsreport.preprocessing import dataset

SIGNIFICANT_VERDICTS = ("matters", "small")


def make_panel(store_count=12, week_count=30, seed=0):
    """Return a panel whose price slope is -8 within stores and positive between them."""
    rng = np.random.default_rng(seed)
    store, week = np.divmod(np.arange(store_count * week_count), week_count)
    store_effect, week_effect = rng.normal(0, 60, store_count)[store], rng.normal(0, 15, week_count)[week]
    price = 20 + store_effect / 20 + rng.normal(size=len(store))
    return pd.DataFrame(
        {
            "date": pd.Timestamp("2023-01-02") + pd.to_timedelta(7 * week, "D"),
            "store": [f"S{index:02}" for index in store],
            "price": price,
            "sales": 900 + store_effect + week_effect - 8 * price + rng.normal(0, 5, len(store)),
        }
    )


def draw_group_values(column, rng):
    """Draw one standard normal value per distinct value of `column`, and broadcast it to the rows."""
    return rng.normal(size=column.nunique())[pd.factorize(column)[0]]


def compute_slope(analysis, name):
    feature = analysis.features.loc[name]
    return feature.effect / (float(feature.effect_to) - float(feature.effect_from))


def get_selected_model(analysis):
    return analysis.to_dict()["chosen"]


def get_finding_codes(analysis):
    return {finding.code for finding in analysis.findings}


@pytest.mark.parametrize("has_numeric_ids", [False, True])
def test_unit_is_detected_and_within_slope_is_estimated(has_numeric_ids):
    data = make_panel()
    analysis = analyze(data.assign(store=data.store.str[1:].astype(int) + 101) if has_numeric_ids else data)
    assert (get_selected_model(analysis)["unit"], get_selected_model(analysis)["step"]) == ("store", "week")
    assert compute_slope(analysis, "price") == approx(-8, abs=0.8)
    assert analysis.features.verdict["store"] == "matters"
    assert "leakage" not in get_finding_codes(analysis)
    assert analysis.cross_check.status == "agrees"


def test_two_columns_can_form_composite_unit():
    data = make_panel()
    store_index = data.pop("store").str[1:].astype(int)
    data = data.assign(
        shop=(store_index // 3).map("shop {}".format), product=np.array(["tea", "jam", "oil"])[store_index % 3]
    )
    analysis = analyze(data, target="sales", ahead=1)
    assert compute_slope(analysis, "price") == approx(-8, abs=0.8)
    assert len(analysis.forecasts.groupby(["shop", "product"])) == len(analysis.forecasts) == 12


def test_unit_and_time_detection_can_be_disabled():
    analysis = analyze(make_panel(), unit="none", time="none", exclude="store")
    assert (get_selected_model(analysis)["unit"], get_selected_model(analysis)["step"]) == (None, None)
    assert compute_slope(analysis, "price") > 0


def test_constant_unit_column_is_rejected():
    with pytest.raises(InputError, match=r"--unit.*chain"):
        analyze(make_panel().assign(chain="ours"), target="sales", unit="chain")


def test_unit_level_feature_is_tested_between_units():
    data, rng = make_panel(30, 12), np.random.default_rng(1)
    data = data.assign(
        area=500 + 100 * draw_group_values(data.store, rng), parking=50 + 10 * draw_group_values(data.store, rng)
    )
    analysis = analyze(data.assign(sales=data.sales + data.area), target="sales")
    assert analysis.features.verdict["area"] == "matters"
    assert compute_slope(analysis, "area") == approx(1, abs=0.25)
    assert analysis.features.verdict["parking"] not in (*SIGNIFICANT_VERDICTS, "untestable")


def test_unit_level_feature_is_untestable_with_few_units():
    data = make_panel(3)
    analysis = analyze(
        data.assign(area=500 + 100 * draw_group_values(data.store, np.random.default_rng(1))), target="sales"
    )
    assert analysis.features.verdict["area"] == "untestable"


def test_period_level_feature_is_tested_between_periods():
    data, rng = make_panel(8, 60), np.random.default_rng(1)
    data = data.assign(tv=50 + 10 * draw_group_values(data.date, rng), rain=20 + 5 * draw_group_values(data.date, rng))
    analysis = analyze(data.assign(sales=data.sales + 3 * data.tv), target="sales")
    assert analysis.features.verdict["tv"] == "matters"
    assert compute_slope(analysis, "tv") == approx(3, abs=0.6)
    assert analysis.features.verdict["rain"] not in (*SIGNIFICANT_VERDICTS, "untestable")


@pytest.mark.parametrize("lift", [0, 40])
def test_treatment_effect_excludes_common_level_shift(lift):
    data = make_panel()
    is_post_period = data.date >= "2023-04-17"
    data["pilot"] = (is_post_period & (data.store < "S06")) * 1
    pilot = analyze(
        data.assign(sales=data.sales + 100 * is_post_period + lift * data.pilot), target="sales"
    ).features.loc["pilot"]
    assert pilot.effect == approx(lift, abs=4)
    assert (pilot.verdict in SIGNIFICANT_VERDICTS) == bool(lift)


def test_group_level_feature_is_not_tested_on_row_level_variance():
    def compute_p_value(seed):
        rng, school = np.random.default_rng(seed), pd.Series(np.arange(600) % 30).map("school {}".format)
        data = pd.DataFrame(
            {"school": school, "funding": draw_group_values(school, rng), "hours": rng.normal(size=600)}
        )
        data["mark"] = 60 + 5 * draw_group_values(school, rng) + 2 * data.hours + rng.normal(0, 3, 600)
        return analyze(data, target="mark", cross_check="off").features.p_value["funding"]

    assert np.median([compute_p_value(seed) for seed in range(7)]) > 0.15


def test_high_cardinality_factor_is_absorbed():
    rng, customer = np.random.default_rng(0), pd.Series(np.arange(4500) % 1500).map("C{:04}".format)
    wealth = draw_group_values(customer, rng)
    data = pd.DataFrame({"customer": customer, "price": 20 + 2 * wealth + rng.normal(size=4500)})
    data["spend"] = 300 + 30 * wealth - 3 * data.price + rng.normal(0, 4, 4500)
    within = data[["price", "spend"]] - data.groupby("customer").transform("mean")
    analysis = analyze(data, target="spend")
    assert analysis.coefficients.estimate["price"] == approx(
        within.price @ within.spend / (within.price @ within.price)
    )
    assert analysis.features.verdict["customer"] == "matters"
    assert len(analysis.coefficients) <= 2
    assert "leakage" not in get_finding_codes(analysis)


def test_replicated_rows_are_deduplicated():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 3)), columns=["a", "b", "y"]).eval("y = y + a")
    original, replicated = analyze(data), analyze(pd.concat([data] * 3).sample(frac=1, random_state=0))
    assert get_selected_model(replicated)["rows"] == 80
    assert list(replicated.features.p_value) == approx(list(original.features.p_value), rel=1e-6, abs=0)
    assert "repeated-rows" in get_finding_codes(replicated)


def test_coincidental_duplicate_rows_are_kept():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"item": rng.choice(["tea", "jam", "oil", "rye"], 600), "quantity": rng.integers(1, 6, 600)})
    data["paid"] = 2.5 * data.quantity + 3 * (data["item"] == "oil") + rng.integers(0, 3, 600) / 2
    assert data.duplicated().mean() > 0.8
    assert get_selected_model(analyze(data))["rows"] == 600


def test_panel_forecasts_include_unit_effects():
    data = make_panel(week_count=40)
    result = analyze(data, ahead=3).to_dict()
    rows = pd.DataFrame([row | row["labels"] for row in result["predictions"]])
    assert sorted(set(rows.date)) == ["2023-10-09", "2023-10-16", "2023-10-23"]
    assert len(rows) == len(rows.groupby(["date", "store"])) == 36
    assert list(rows.groupby("store").estimate.mean()) == approx(list(data.groupby("store").sales.mean()), abs=20)
    total = result["forecast_total"]
    assert total["estimate"] == approx(rows.estimate.sum())
    # The week effect is common to all stores, so it does not average out of their total.
    assert 1.5 * 12 * 15 * np.sqrt(3) < total["high"] - total["estimate"] < (rows.high - rows.estimate).sum()


def test_forecasts_exclude_exited_unit_and_include_new_unit():
    data = make_panel(week_count=40)
    after_exit, before_entry = (
        (data.store == "S00") & (data.date > "2023-06-01"),
        (data.store == "S01") & (data.date < "2023-09-01"),
    )
    forecasts = analyze(data[~after_exit & ~before_entry], ahead=2).forecasts
    assert set(forecasts.store) == set(data.store) - {"S00"}
    assert forecasts.estimate[forecasts.store == "S01"].mean() == approx(data.sales[data.store == "S01"].mean(), abs=25)


def test_partial_last_period_is_forecast_and_excluded_from_fit():
    data = make_panel()
    analysis = analyze(data[(data.date < data.date.max()) | (data.store < "S04")], ahead=1)
    assert "partial-period" in get_finding_codes(analysis)
    assert analysis.to_dict()["latest"]["period"] == "2023-07-17"
    assert len(analysis.forecasts) == 12


@pytest.mark.parametrize("date", ["2023-07-31", "2023-03-06", None], ids=["future", "past", "undated"])
def test_predictions_use_unit_effect_and_widen_for_unseen_unit(date):
    data = make_panel()
    new_rows = pd.DataFrame({"store": ["S03", "S03", "S99"], "price": [18, 21, 20]} | ({"date": date} if date else {}))
    analysis = pickle.loads(pickle.dumps(analyze(data)))
    forecasts, unit_rows = (
        analysis.predict(new_rows),
        data[(data.store == "S03") & ((data.date == date) | (date != "2023-03-06"))],
    )
    assert forecasts.estimate[0] == approx((unit_rows.sales + 8 * (unit_rows.price - 18)).mean(), abs=15)
    assert forecasts.estimate[1] - forecasts.estimate[0] == approx(-24, abs=6)
    assert forecasts.estimate[2] == approx(data.sales.mean(), abs=40)
    assert forecasts.high[2] - forecasts.low[2] > 1.5 * (forecasts.high[0] - forecasts.low[0])


@pytest.mark.parametrize("date", ["2023-03-27", "2023-01-09"], ids=["future", "past"])
def test_unseen_unit_is_predicted_from_unit_level_features(date):
    data = make_panel(30, 12)
    data["area"] = 500 + 100 * draw_group_values(data.store, np.random.default_rng(1))
    analysis = analyze(data.assign(sales=data.sales + 3 * data.area), target="sales")
    small, large = analysis.predict(
        {"date": [date] * 2, "store": ["N1", "N2"], "price": [20] * 2, "area": [400, 600]}
    ).estimate
    assert large - small == approx(600, rel=0.15)


def test_what_if_on_unit_has_confidence_interval():
    scenario = analyze(make_panel()).what_if("store=S03").iloc[0]
    assert scenario.difference_high - scenario.difference == approx(1.96 * 5 / np.sqrt(30), rel=0.5)


def make_fixed_effects_case():
    data = make_panel(22, 14).sample(frac=0.9, random_state=0).sort_index()
    return data.assign(staff=np.random.default_rng(1).normal(size=len(data))), {"formula": "sales ~ price + staff"}


def make_logistic_case():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"price": rng.normal(20, 2, 600), "staff": rng.normal(size=600)})
    data["bought"] = (rng.logistic(size=600) > 0.4 * (data.price - 19)) * 1
    return data, {"formula": "bought ~ price + staff"}


def compute_test_statistics(data, options):
    data.to_csv("data.csv", index=False)
    analysis = analyze("data.csv", **options)
    rows = pd.DataFrame(get_selected_model(analysis)["coefficients"]).set_index("term").loc[["price", "staff"]]
    assert analysis.cross_check.status == "agrees"
    return [*rows.t_value, *rows.robust_t_value, *np.log(analysis.features.p_value[["price", "staff"]])]


@pytest.mark.parametrize("make_case", [make_fixed_effects_case, make_logistic_case])
def test_t_values_are_invariant_to_scale_row_order_and_block_size(make_case, set_block_bytes, monkeypatch):
    data, options = make_case()
    expected = compute_test_statistics(data, options)
    assert compute_test_statistics(
        data.assign(price=data.price * 1e6 + 1e9, staff=data.staff / 1e5), options
    ) == approx(expected, rel=1e-6)
    assert compute_test_statistics(data.sample(frac=1, random_state=1), options) == approx(expected, rel=1e-8)
    set_block_bytes(2000)
    assert compute_test_statistics(data, options) == approx(expected, rel=1e-8)
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", 100)
    # Streamed IRLS stops early, and its standard errors use the weights of the last iteration.
    assert compute_test_statistics(data, options) == approx(
        expected, rel=1e-8 if make_case is make_fixed_effects_case else 0.01
    )


def test_common_shocks_do_not_select_spline_or_lag():
    data, rng = make_panel(6, 70, seed=3), np.random.default_rng(2)
    data = data.assign(tv=50 + 10 * draw_group_values(data.date, rng), rain=20 + 5 * draw_group_values(data.date, rng))
    formula = analyze(data.assign(sales=data.sales + 3 * data.tv), target="sales").to_dict()["chosen"]["formula"]
    assert "(tv" not in formula
    assert "(rain" not in formula


def test_two_row_groups_get_fixed_effects_only_with_group_variance():
    rng, order = np.random.default_rng(0), np.arange(2400) // 2
    data = pd.DataFrame({"order_id": [f"A-{index}" for index in order], "price": rng.normal(20, 3, len(order))})
    data["sales"] = 100 - 2 * data.price + rng.normal(size=len(order))
    assert "order_id" not in analyze(data).to_dict()["chosen"]["formula"]
    with_order_effects = data.assign(sales=data.sales + 5 * draw_group_values(data.order_id, rng))
    assert "order_id" in analyze(with_order_effects).to_dict()["chosen"]["formula"]


def test_sparse_crossed_fixed_effects_have_bounded_error_and_pass_cross_check():
    rng, row_count = np.random.default_rng(0), 4000
    data = pd.DataFrame(
        {name: [f"{name}{index}" for index in rng.integers(1200, size=row_count)] for name in ("c", "p")}
    )
    data = data.rename(columns={"c": "customer_id", "p": "product_id"}).assign(price=rng.normal(size=row_count))
    group_effects = 5 * draw_group_values(data.customer_id, rng) + 5 * draw_group_values(data.product_id, rng)
    result = analyze(data.assign(sales=group_effects + data.price + rng.normal(size=row_count))).to_dict()
    assert result["cross_check"]["status"] == "agrees"
    assert result["chosen"]["error"] < 3


def test_mean_fitted_value_equals_target_mean_with_factor_and_fixed_effects():
    data = make_panel().assign(promo=np.random.default_rng(5).choice(["no", "yes"], 360))
    data = data.assign(sales=data.sales + 40 * (data.promo == "yes"))
    forecasts = analyze(data, target="sales").predict(data.drop(columns="sales"))
    assert forecasts.estimate.mean() == approx(data.sales.mean(), abs=0.5)


def test_panel_with_twenty_units_is_clustered_by_unit_even_with_independent_errors():
    """The slopes are homogeneous, so only the unit count selects CR3, whose 19 df give the largest p-value."""
    data = make_panel(20, 10)
    price, sales = (data[name].to_numpy().reshape(20, 10) for name in ("price", "sales"))
    x, y = (grid - grid.mean(axis=0) - grid.mean(axis=1, keepdims=True) + grid.mean() for grid in (price, sales))
    cross_products, squares = (x * y).sum(axis=1), (x**2).sum(axis=1)
    slope = cross_products.sum() / squares.sum()
    jackknife_slopes = (cross_products.sum() - cross_products) / (squares.sum() - squares)
    expected = 2 * stats.t.sf(abs(slope) / np.linalg.norm(jackknife_slopes - slope), 19)
    assert analyze(data).features.p_value["price"] == approx(expected, rel=1e-6, abs=0)
