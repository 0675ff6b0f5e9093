from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import get_finding, get_verdicts, get_warning_codes, make_mixed_table, make_normal_table
from pytest import approx

from olsreport import analyze
from olsreport.diagnostics import thresholds
from olsreport.estimation.distributions import adjust_holm


def test_holm_adjustment_skips_nan():
    assert list(adjust_holm([0.01, np.nan, 0.04, 0.03])) == approx([0.03, np.nan, 0.06, 0.06], nan_ok=True)


def test_effect_size_separates_matters_small_and_negligible():
    table, noise = make_normal_table(20_000)
    analysis = analyze(table.assign(y=table.a + 0.05 * table.b + noise))
    assert get_verdicts(analysis) == {"a": "matters", "b": "small", "c": "negligible"}
    assert analysis.features.importance.sum() == approx(analysis.to_dict()["model"]["adj_r_squared"], abs=1e-4)


def test_tiny_effect_in_million_rows_is_small_without_warnings():
    table, _ = make_normal_table(1_000_000)
    noise = np.random.default_rng(1).gamma(3, size=len(table))
    analysis = analyze(table.assign(y=table.a + 0.01 * table.b + noise))
    assert get_verdicts(analysis) == {"a": "matters", "b": "small", "c": "negligible"}
    assert get_warning_codes(analysis) == []


def test_weak_feature_reports_required_sample_size():
    table, noise = make_normal_table(40)
    feature = analyze(table.assign(y=table.a + noise)).features.loc["c"]
    assert feature.verdict == "weak"
    assert 60 <= feature.rows_needed <= 5000


def test_overlapping_features_list_their_partners():
    table, noise = make_normal_table(80)
    features = analyze(table.assign(b=table.a + 0.02 * table.b, y=table.a + noise)).features
    assert list(features.verdict[:2]) == ["overlapping", "overlapping"]
    assert list(features.partners[:2]) == [("b",), ("a",)]


def test_proxy_feature_reports_mediator():
    table, noise = make_normal_table(300)
    feature = analyze(table.assign(b=table.a + table.b, y=3 * table.a + noise)).features.loc["b"]
    assert (feature.verdict, feature.through) == ("negligible", ("a",))


def test_sign_reversed_feature_is_excluded_from_headline():
    table, noise = make_normal_table(500, "a b")
    table["b"] = table.a + 0.6 * table.b
    text = " ".join(repr(analyze(table.assign(y=4 * table.a - table.b + noise))).split())
    assert "Expect y to go up as a rises" in text
    assert "By itself it goes the other way" in text


def test_feature_identified_by_single_row_is_untestable():
    table, noise = make_normal_table(40, "a")
    analysis = analyze(table.assign(once=np.arange(40) == 5, y=table.a + noise))
    assert get_verdicts(analysis)["once"] == "untestable"


def test_parent_category_is_tested_between_its_children():
    table, noise = make_normal_table(200, "a")
    shop = np.arange(200) % 6
    table = table.assign(region=np.where(shop < 3, "north", "south"), shop=[f"s{n}" for n in shop], y=shop + noise)
    features = analyze(table).features
    assert (features.verdict["region"], features.verdict["shop"], features.df["shop"]) == ("weak", "matters", 4)
    assert features.effect["region"] == pytest.approx(table.groupby("region").y.mean().diff().iloc[1], abs=0.05)
    assert features.effect["shop"] == pytest.approx(5, abs=0.5)
    assert "between the 6 values of shop" in features.reason["region"]


def test_quadratic_effect_and_pure_interaction_matter():
    table, noise = make_normal_table(2000, "a b c d")
    analysis = analyze(table.assign(y=table.a**2 + table.b * table.c + noise))
    assert get_verdicts(analysis) == {"a": "matters", "b": "matters", "c": "matters", "d": "negligible"}
    assert get_finding(analysis, "curvature")["columns"] == ["a"]
    assert get_finding(analysis, "interaction")["columns"] == ["b", "c"]


def test_rare_flag_with_large_effect_matters():
    table, noise = make_normal_table(5000, "a")
    flag = np.arange(5000) % 200 == 0
    assert get_verdicts(analyze(table.assign(flag=flag, y=3 * table.a + 2.5 * flag + noise)))["flag"] == "matters"


def test_p_value_is_invariant_to_reference_level_and_intercept():
    table = make_mixed_table()
    p_values = [
        analyze(table, **options).features.p_value["shop"]
        for options in ({}, {"baseline": "shop=west"}, {"no_intercept": True})
    ]
    assert p_values == approx([p_values[0]] * 3)


def test_shapley_values_with_interaction_match_permutation_average():
    table, noise = make_normal_table(60)
    table = table.assign(b=table.b + table.a, y=table.a * table.b + table.c + noise)

    def compute_adjusted_r_squared(names):
        columns = [np.ones(60), *(table[name] for name in names), *[table.a * table.b] * ({"a", "b"} <= set(names))]
        return 1 - np.linalg.lstsq(np.column_stack(columns), table.y)[1][0] / (table.y.var() * (60 - len(columns)))

    gains = [
        {order[i]: compute_adjusted_r_squared(order[: i + 1]) - compute_adjusted_r_squared(order[:i]) for i in range(3)}
        for order in permutations("abc")
    ]
    assert analyze(table, formula="y ~ a*b + c").features.importance.to_dict() == approx(
        pd.DataFrame(gains).mean().clip(lower=0).to_dict()
    )


def test_sampled_shapley_values_are_close_to_exact(monkeypatch):
    table = make_mixed_table().eval("c = c + a")
    exact = analyze(table).features.importance
    monkeypatch.setattr(thresholds, "MAX_EXACT_SHAPLEY_FEATURES", 0)
    sampled = analyze(table).features.importance
    assert list(sampled) == approx(list(exact), abs=0.01)
    assert sampled.sum() == approx(exact.sum())


def make_random_walks(seed, period_count=120, unit_count=1):
    steps = np.random.default_rng(seed).normal(size=(period_count, unit_count, 4))
    table = pd.DataFrame(steps.cumsum(axis=0).reshape(-1, 4), columns=["a", "b", "c", "y"])
    return table.assign(date=pd.date_range("2024-01-01", periods=period_count).repeat(unit_count).strftime("%d %b %Y"))


@pytest.mark.parametrize("layout", ["dated", "shuffled", "numbered", "panel"])
def test_independent_random_walks_are_rarely_significant(layout):
    false_positive_count = 0
    for seed in range(15):
        table = make_random_walks(seed, unit_count=3 if layout == "panel" else 1)
        if layout == "numbered":
            table = table.drop(columns="date").assign(week=range(1, 121))
        elif layout == "panel":
            table["shop"] = list("pqr") * 120
        analysis = analyze(table.sample(frac=1, random_state=0) if layout == "shuffled" else table)
        false_positive_count += bool({"matters", "small"} & {get_verdicts(analysis)[name] for name in "abc"})
        assert get_finding(analysis, "autocorrelation")
    assert false_positive_count <= 2


def test_true_effect_is_detected_under_random_walk_errors():
    table = make_random_walks(0)
    assert get_verdicts(analyze(table.assign(y=table.y + table.a)))["a"] == "matters"


def test_unlabeled_panel_is_inferred_from_row_order_or_untestable():
    assert set(get_verdicts(analyze(make_random_walks(0, unit_count=3))).values()) == {"weak"}
    analysis = analyze(make_random_walks(0, unit_count=3).sample(frac=1, random_state=0))
    assert set(get_verdicts(analysis).values()) == {"untestable"}
    assert "withheld" in get_finding(analysis, "autocorrelation")["message"]


def test_row_order_alone_does_not_trigger_autocorrelation():
    assert get_finding(analyze(make_mixed_table().sort_values("y")), "autocorrelation") is None


@pytest.mark.parametrize("column", ["shop", "flag"])
def test_factor_can_be_the_only_feature(column):
    table = make_mixed_table().assign(flag=lambda frame: np.where(frame.shop == "west", "yes", "no"))
    table["y"] += 3 * (table.shop == "west")
    analysis = analyze(table[[column, "y"]])
    analysis.save("out.html")
    assert get_verdicts(analysis) == {column: "matters"}


@pytest.mark.parametrize(
    ("compute_effect", "columns"),
    [
        (lambda frame: frame.a**3 - 3 * frame.a, ["a"]),
        (lambda frame: 2 * np.cos((frame.hour - 11.5) * np.pi / 4), ["hour"]),
        (lambda frame: 2 * frame.a * np.where(frame.shop < "s20", 1, -1), ["a", "shop"]),
    ],
    ids=["s-shape", "rush hours", "a slope in each of 20 shops"],
)
def test_nonlinear_effect_with_zero_average_slope_matters(compute_effect, columns):
    table, noise = make_normal_table(2000, "a b")
    table = table.assign(hour=table.index % 24, shop=[f"s{10 + n // 100}" for n in table.index])
    analysis = analyze(table.assign(y=5 * table.b + compute_effect(table) + noise))
    assert get_verdicts(analysis)[columns[0]] == "matters"
    assert [term["columns"] for term in analysis.to_dict()["chosen"]["terms"]] == [columns]


def test_large_effect_in_three_rows_matters():
    table, noise = make_normal_table(300, "a b c d")
    table["flag"] = (table.index < 3) * 1
    assert get_verdicts(analyze(table.assign(y=table.a + 8 * table.flag + noise)))["flag"] == "matters"
