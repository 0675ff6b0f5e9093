"""The level at which the target varies, derived and nested columns, outliers, and figures that the data rules out."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_finding, make_normal_table
from pytest import approx
from scipy.stats import mannwhitneyu

from olsreport import analyze
from olsreport.postestimation.cross_validation import compute_auc

LINKED = ("matters", "small")


def make_order_lines(seed):
    rng = np.random.default_rng(seed)
    orders = pd.DataFrame(
        {
            "order_id": [f"O{index}" for index in range(300)],
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 120, 300), "D"),
            "segment": rng.choice(list("abc"), 300),
            "returned": (rng.random(300) < 0.3) * 1,
        }
    )
    lines = orders.loc[orders.index.repeat(rng.integers(1, 9, 300))]
    return lines.assign(amount=rng.lognormal(3, 1, len(lines)))


def test_orders_are_the_observations_where_the_target_is_constant_within_them():
    analyses = [analyze(make_order_lines(seed), target="returned", cross_check="off") for seed in range(8)]
    assert sum(analysis.features.verdict.isin(LINKED).any() for analysis in analyses) <= 1
    assert np.mean([analysis.to_dict()["chosen"]["auc"] for analysis in analyses]) == approx(0.5, abs=0.04)
    assert "300 values of order_id" in get_finding(analyses[0], "row-meaning")["message"]


def test_auc_is_out_of_sample():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 25))).add_prefix("noise")
    selected = analyze(table.assign(y=np.arange(150) % 2)).to_dict()["chosen"]
    assert selected["auc"] < 0.6
    assert selected["log_loss"] > np.log(2)
    assert analyze(table.assign(y=np.arange(150.0) % 7 / 2)).to_dict()["chosen"]["auc"] is None


def test_auc_equals_the_mann_whitney_statistic_with_ties():
    rng = np.random.default_rng(0)
    outcome = rng.integers(0, 2, 200)
    scores = (outcome + rng.normal(size=200)).round()
    expected = mannwhitneyu(scores[outcome == 1], scores[outcome == 0]).statistic / outcome.sum() / (1 - outcome).sum()
    assert compute_auc(outcome, scores) == approx(expected)


@pytest.mark.parametrize("first_subject", [1, 301])
def test_interval_of_a_slope_that_differs_by_subject_is_that_of_the_subjects_slopes(first_subject):
    rng = np.random.default_rng(0)
    subject, dose = np.repeat(np.arange(18), 10), np.tile(np.arange(10), 18)
    reaction = 250 + rng.normal(0, 25, 18)[subject] + rng.normal(10, 6, 18)[subject] * dose + rng.normal(0, 15, 180)
    table = pd.DataFrame({"Subject": first_subject + subject, "dose": dose, "reaction": reaction})
    slopes = np.polyfit(np.arange(10), reaction.reshape(18, 10).T, 1)[0]
    [scenario] = analyze(table).what_if("dose=+1").itertuples()
    assert scenario.difference == approx(slopes.mean())
    assert scenario.difference_high - scenario.difference == approx(2.11 * slopes.std(ddof=1) / 18**0.5, rel=0.1)


def make_bills(total):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"months": rng.uniform(1, 70, 500), "fee": rng.uniform(20, 100, 500)})
    return table.assign(total=total(table, rng), y=50 - 0.3 * table.months + 0.2 * table.fee + rng.normal(0, 5, 500))


@pytest.mark.parametrize(
    "total",
    [
        lambda table, rng: table.months * table.fee * rng.normal(1, 0.02, 500),
        lambda table, rng: table.months + table.fee,
        lambda table, rng: ((table.months + table.fee) / 2).round(),
    ],
    ids=["product", "sum", "rounded mean"],
)
@pytest.mark.parametrize("order", [["months", "fee", "total"], ["total", "fee", "months"]])
def test_derived_column_does_not_displace_its_parts_in_any_order(total, order):
    table = make_bills(total)
    features, expected = analyze(table[[*order, "y"]]).features, analyze(table.drop(columns="total")).features
    assert features.verdict.to_dict() == {"months": "matters", "fee": "matters", "total": "untestable"}
    assert features.effect[["months", "fee"]].tolist() == approx(expected.effect.tolist())
    assert set(features.partners["total"]) == {"months", "fee"}


def test_derived_column_stays_when_it_is_the_question():
    table = make_bills(lambda table, rng: table.months * table.fee)
    assert analyze(table, focus="total").features.verdict["total"] in ("weak", "overlapping", "negligible")


def test_measurement_that_is_only_proportional_to_a_product_is_not_derived():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(2, 9, (400, 3)), columns=["length", "width", "height"])
    table["mass"] = 1e-4 * table.prod(axis=1) * rng.normal(1, 0.03, 400)
    assert analyze(table.assign(cost=100 * table.mass + rng.normal(size=400))).features.verdict["mass"] == "matters"


def test_profit_does_not_explain_sales():
    table, noise = make_normal_table(300, "discount margin")
    sales = 100 - 10 * table.discount + 10 * noise
    features = analyze(table[["discount"]].assign(Profit=sales * (0.3 + 0.03 * table.margin), Sales=sales)).features
    assert features.verdict["Profit"] == "untestable"
    assert features.effect["discount"] == approx(-25.6, rel=0.15)


def test_highest_subcategory_is_highest_overall_and_not_only_within_its_category():
    rng = np.random.default_rng(0)
    code = rng.integers(0, 12, 2000)
    means = np.array([10, 12, 14, 60, 40, 42, 44, 46, 100, 102, 104, 110])
    table = pd.DataFrame({"category": [f"c{c // 4}" for c in code], "kind": [f"k{c:02}" for c in code]})
    features = analyze(table.assign(y=means[code] + rng.normal(0, 3, 2000))).features
    assert (features.effect_from["kind"], features.effect_to["kind"]) == ("k00", "k11")
    assert features.effect["kind"] == approx(100, abs=2)


def test_level_is_compared_only_among_the_rows_that_could_have_it():
    rng = np.random.default_rng(0)
    lines = rng.choice(["none", "one", "two"], 3000, p=[0.2, 0.45, 0.35])
    table = pd.DataFrame({"phone": np.where(lines == "none", "no", "yes"), "lines": lines})
    table["y"] = (rng.random(3000) < np.where(lines == "two", 0.5, 0.2)) * 1
    rates = table.groupby("lines").y.mean()
    assert analyze(table).features.effect["lines"] == approx(rates["two"] - rates["one"])


@pytest.mark.parametrize("seed", range(4))
def test_link_that_rests_on_three_outliers_is_not_counted(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.lognormal(3, 0.5, 200), "age": rng.normal(40, 10, 200)})
    table["y"] = 100 + table.age + rng.normal(0, 10, 200) + 100 * (table.x.rank() > 197)
    analysis = analyze(table)
    assert analysis.features.verdict["x"] not in LINKED
    assert analysis.features.verdict["age"] == "matters"
    assert analysis.to_dict()["chosen"]["terms"] == []


def test_column_that_steps_with_a_short_series_is_seldom_linked():
    def is_linked(seed):
        rng = np.random.default_rng(seed)
        step, dates = np.arange(40) > rng.integers(12, 28), pd.date_range("2020", periods=40, freq="MS")
        table = pd.DataFrame(
            {"date": dates, "x": 8 * step + rng.normal(size=40), "y": 20 + 6 * step + rng.normal(size=40)}
        )
        return analyze(table, cross_check="off").features.verdict["x"] in LINKED

    assert sum(map(is_linked, range(40))) <= 5


def test_no_effect_exceeds_the_range_of_the_target():
    table, noise = make_normal_table(40, "a b")
    table = table.assign(b=table.a + 1e-3 * table.b, y=10 + noise)
    features = analyze(table).features
    assert features.effect.isna().all()
    assert features.effect_percent.isna().all()


@pytest.mark.parametrize("row_count", [500, 30_000])
def test_recorded_figures_equal_a_pivot_table(row_count):
    table, noise = make_normal_table(row_count, "a")
    table = table.assign(shop=np.random.default_rng(1).choice(list("xyz"), row_count), y=table.a + noise)
    recorded = analyze(table).features.recorded
    edges = [-np.inf, *(float(group["name"].split()[-1]) for group in recorded["a"][:-1]), np.inf]
    for name, groups in (("shop", table.shop), ("a", pd.cut(table.a, edges))):
        pivot = table.groupby(groups).y.agg(["size", "mean", "median"])
        assert np.array([[g["rows"], g["mean"], g["median"]] for g in recorded[name]]) == approx(pivot.to_numpy())
