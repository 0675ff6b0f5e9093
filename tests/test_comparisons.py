import numpy as np
import pytest
from helpers import get_finding, make_mixed_table
from pytest import approx

from olsreport import analyze
from olsreport.preprocessing import dataset


@pytest.mark.parametrize("sample_rows", [20_000, 150])
def test_by_detects_heterogeneous_effect_and_reports_small_group(sample_rows, monkeypatch):
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", sample_rows)
    table = make_mixed_table(600)
    table.loc[table.shop == "west", "y"] += table.b
    table.loc[:1, "shop"] = "kiosk"
    analysis = analyze(table, by="shop")
    groups = analysis.to_dict()["groups"]
    assert {difference["feature"]: difference["differs"] for difference in groups["differences"]} == {
        "a": False,
        "b": True,
        "c": False,
    }
    assert "kiosk (2 rows)" in get_finding(analysis, "small-group")["message"]
    subgroup_analysis = analyze(table[table.shop == "west"])
    assert groups["groups"][2]["r_squared"] == approx(subgroup_analysis.to_dict()["model"]["r_squared"])
    assert groups["groups"][2]["verdicts"] == subgroup_analysis.features.verdict.to_dict()


def test_heterogeneity_false_positive_rate_is_low():
    results = (analyze(make_mixed_table(90, seed), by="shop").to_dict()["groups"]["differences"] for seed in range(30))
    assert sum(any(difference["differs"] for difference in differences) for differences in results) <= 3


def test_compared_models_use_common_rows_and_rank_only_same_target():
    table = make_mixed_table(300).eval("y = y + 20")
    table.loc[:4, "c"] = np.nan
    alternatives = ["y ~ a + b + shop", "y ~ a + b + shop + c", "y ~ b + c", "log(y) ~ a"]
    result = analyze(table, formula="y ~ a", compare=alternatives).to_dict()
    models = result["comparison"]["models"]
    assert result["data"]["rows_used"] == 295
    assert [model["nesting"] for model in models] == [None, "larger", "larger", None, None]
    assert [model["comparable"] for model in models] == [True, True, True, True, False]
    assert result["comparison"]["preferred"] == "B"
    assert "Model E has a different target" in result["comparison"]["advice"]


def test_groups_are_compared_when_formula_has_group_interaction():
    table = make_mixed_table(300)
    table["y"] += 2 * table.b * (table.shop == "east")
    differences = analyze(table, formula="y ~ a + b*shop", by="shop").to_dict()["groups"]["differences"]
    assert {difference["feature"]: difference["differs"] for difference in differences} == {"a": False, "b": True}


def test_quadratic_effect_is_detected_within_groups():
    table = make_mixed_table(300)
    groups = analyze(table.assign(y=table.y + 3 * table.c**2), by="shop").to_dict()["groups"]
    assert [group["verdicts"]["c"] for group in groups["groups"]] == ["matters"] * 3
    assert not any(difference["differs"] for difference in groups["differences"])


def test_nested_model_test_uses_clustered_covariance():
    table = make_mixed_table(300).assign(firm=lambda frame: frame.index % 40)
    expected = analyze(table, formula="y ~ a + c", cluster="firm").coefficients.loc["c"]
    comparison = analyze(table, formula="y ~ a", cluster="firm", compare=["y ~ a + c", "y ~ 1"]).to_dict()["comparison"]
    _, larger, intercept_only = comparison["models"]
    assert [larger["p_value"], larger["robust_p_value"]] == pytest.approx([expected.p_value, expected.robust_p_value])
    assert (intercept_only["coefficients"], intercept_only["nesting"]) == (1, "smaller")
