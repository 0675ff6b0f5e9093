"""Yes/no targets and small counts."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

from olsreport import analyze


def visitors(linear, rows=2000, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"variant": random.choice(["A", "B"], rows), "age": random.uniform(20, 70, rows)})
    return data.assign(bought=(random.random(rows) < special.expit(linear(data))) * 1)


def counts(rows=600, seed=0, shape=1e6):
    """The mean is 0.5 at an age of 20, and grows by 4% a year. A small `shape` adds to the spread."""
    random = np.random.default_rng(seed)
    age = random.uniform(20, 70, rows)
    mean = 0.5 * 1.04 ** (age - 20) * random.gamma(shape, 1 / shape, rows)
    return pd.DataFrame({"age": age, "spare": random.normal(size=rows), "claims": random.poisson(mean)})


def family(analysis):
    return analysis.to_dict()["chosen"]["family"]


@pytest.mark.parametrize("answers", [(0, 1), ("no", "yes"), (False, True)])
def test_a_lift_in_a_rare_event_matters_and_is_told_as_rates(answers):
    data = visitors(lambda t: special.logit(np.where(t.variant == "B", 0.075, 0.05)), 6000)[["variant", "bought"]]
    rates = data.groupby("variant").bought.mean()
    analysis = analyze(data.assign(bought=np.array(answers)[data.bought]), target="bought")
    variant = analysis.features.loc["variant"]
    assert (family(analysis), variant.verdict) == ("logistic", "matters")
    assert (variant.effect_from, variant.effect_to) == ("A", "B")
    assert (variant.effect, variant.effect_percent) == approx((rates.B - rates.A, 100 * (rates.B / rates.A - 1)))


def test_chances_stay_between_zero_and_one():
    analysis = analyze(visitors(lambda t: (t.age - 45) / 6))
    forecasts = analysis.predict({"variant": ["A"] * 5, "age": [-50, 21, 45, 69, 200]})
    assert list(forecasts.estimate) == approx([0, 0.02, 0.5, 0.98, 1], abs=0.05)
    assert (np.diff([[0] * 5, forecasts.low, forecasts.estimate, forecasts.high, [1] * 5], axis=0) >= 0).all()
    assert 0.04 < forecasts.high[2] - forecasts.low[2] < 0.15


def test_the_search_finds_a_curve_in_a_chance():
    analysis = analyze(visitors(lambda t: 1 - ((t.age - 45) / 12) ** 2))
    assert [(term["kind"], term["columns"]) for term in analysis.to_dict()["chosen"]["terms"]] == [("curve", ["age"])]
    forecasts = analysis.predict({"variant": ["A"] * 3, "age": [21, 45, 69]})
    assert list(forecasts.estimate) == approx(special.expit([-3, 1, -3]), abs=0.05)
    assert (analysis.features.verdict["age"], analysis.cross_check.status) == ("matters", "agrees")


def test_separation_is_penalised_and_told_and_the_column_still_matters():
    analysis = analyze(visitors(lambda t: np.where(t.variant == "B", 0, -50), 300))
    variant = analysis.features.loc["variant"]
    assert analysis.to_dict()["chosen"]["penalised"]
    assert "separation" in {finding.code for finding in analysis.findings}
    assert (variant.verdict, variant.effect) == ("matters", approx(0.5, abs=0.1))


def test_a_number_that_decides_the_outcome_matters_and_gets_no_curve():
    data = visitors(lambda t: 1e4 * (t.age - 45), 200)
    analysis = analyze(data)
    assert analysis.features.verdict["age"] == "matters"
    assert analysis.to_dict()["chosen"]["terms"] == []
    assert list(analysis.predict({"variant": ["A"] * 2, "age": [30, 60]}).estimate) == approx([0, 1], abs=0.02)


def test_a_chance_is_judged_within_units():
    random, shop = np.random.default_rng(0), np.arange(2400) % 40
    level = random.normal(size=40)[shop]
    data = pd.DataFrame({"shop": [f"shop {index}" for index in shop], "price": 10 + level + random.normal(size=2400)})
    chance = special.expit(1.5 * level - 0.5 * (data.price - 10))
    analysis = analyze(data.assign(bought=(random.random(2400) < chance) * 1), target="bought", unit="shop")
    [price] = [row for row in analysis.to_dict()["chosen"]["coefficients"] if row["term"] == "price"]
    assert price["estimate"] == approx(-0.5, abs=0.1)
    assert "separation" not in {finding.code for finding in analysis.findings}


def test_small_counts_are_poisson_and_never_forecast_below_zero():
    analysis = analyze(counts())
    forecasts = analysis.predict({"age": [-40, 20, 70], "spare": [0] * 3})
    assert family(analysis) == "poisson"
    assert analysis.what_if("age=+1").percent.iloc[0] == approx(4, abs=0.5)
    assert list(forecasts.estimate[1:]) == approx([0.5, 0.5 * 1.04**50], rel=0.15)
    assert forecasts.estimate[0] > 0 == forecasts.low.min()


def test_the_range_of_a_count_allows_for_extra_spread():
    fresh = counts(3000, seed=1, shape=0.8).query("age > 55")
    forecasts = analyze(counts(shape=0.8)).predict(fresh.drop(columns="claims"))
    assert 0.95 < fresh.claims.between(forecasts.low, forecasts.high).mean() < 0.995


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rating", lambda claims: claims.clip(upper=5)),
        ("claims", lambda claims: claims + 1),
        ("claims", lambda claims: claims * 20),
        ("claims", lambda claims: claims / 2),
        ("claims", lambda claims: 10 - claims.clip(upper=10)),
    ],
    ids=["rating", "no zeros", "large", "fractions", "ceiling"],
)
def test_other_numbers_are_not_counts(name, values):
    data = counts(200)
    selected = analyze(data[["age"]].assign(**{name: values(data.claims)}), target=name).to_dict()["chosen"]
    assert (selected["family"], selected["scale"]) in [("normal", "plain"), ("poisson", "log")]


def test_plain_keeps_a_yes_no_target_to_least_squares():
    assert family(analyze(visitors(lambda t: (t.age - 45) / 6, 200), plain=True)) == "normal"


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_rare_events_in_many_small_units_keep_their_overall_rate(kind):
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {"customer": [f"C{index % 300}" for index in range(1800)], "offer": random.integers(2, size=1800)}
    )
    mean = 0.03 + 0.03 * data.offer
    data["events"] = random.binomial(1, mean) if kind == "logistic" else random.poisson(4 * mean)
    analysis = analyze(data, target="events", unit="customer")
    assert family(analysis) == kind
    assert analysis.what_if("offer=1").before.iloc[0] == approx(data.events.mean(), rel=0.15)
    assert analysis.predict(data).estimate.mean() == approx(data.events.mean(), rel=0.15)


@pytest.mark.parametrize("times", [0.001, 1000])
def test_the_scale_of_the_weights_changes_nothing(times):
    def figures(weights):
        data = visitors(lambda t: (t.age - 45) / 30, 400).assign(weight=weights)
        analysis = analyze(data, target="bought", weights="weight")
        forecast = analysis.predict({"variant": ["A"], "age": [45]}).iloc[0]
        return [*np.log(analysis.features.p_value), forecast.low, forecast.high]

    weights = np.random.default_rng(1).uniform(0.5, 1.5, 400)
    assert figures(times * weights) == approx(figures(weights), rel=0.02)


def test_a_group_with_no_rows_to_spare_does_not_stop_a_comparison():
    """Within a group, the levels of the years and sites take up every row."""
    promo = np.random.default_rng(11).choice(["no", "yes"], 60)
    data = counts(60, 11).assign(year=1990 + np.arange(60) // 2, site=["east", "west"] * 30, promo=promo)
    assert analyze(data, target="claims", by="promo").to_dict()["groups"]


def test_the_only_events_may_be_the_influential_rows_and_are_named_by_their_days():
    data = pd.DataFrame({"date": pd.date_range("2021-01-04", periods=9), "sales": [0, 0, 0, 0, 1, 0, 0, 1, 0]})
    data = data.assign(ads=[5.47, 1.37, 3.43, 4.34, 2, 8.18, 7.01, 9.91, 5.88], promo=list("YNYNYYYYN"))
    [pulling] = (f for f in analyze(data, formula="sales ~ ads + promo").findings if f.code == "influential-row")
    assert "Row 6 (2021-01-08) and row 9 (2021-01-11)" in pulling.headline
    assert "Too few rows are left" in pulling.detail
