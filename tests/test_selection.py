"""Selection of splines, interactions and log transforms, and predictions from the selected model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from olsreport import analyze


def make_table(compute_response, row_count=400, seed=0, noise_std=1.0):
    """Return a, b and c uniform on [1, 10], a binary flag, and y from `compute_response`, which gets noise as `e`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(1, 10, (row_count, 3)), columns=list("abc"))
    table = table.assign(flag=rng.integers(2, size=row_count), e=noise_std * rng.normal(size=row_count))
    return table.assign(y=compute_response(table)).drop(columns="e")


def compute_linear_response(frame):
    return 50 + 2 * frame.a - frame.b + frame.e


def compute_quadratic_response(frame):
    return 60 - (frame.a - 5) ** 2 + frame.b + frame.e


def compute_interaction_response(frame):
    return 50 + 3 * frame.a * frame.flag + frame.b + frame.e


def compute_log_linear_response(frame):
    return np.exp(1 + 0.25 * frame.a + 0.2 * frame.b + 0.5 * frame.e)


def get_selected_terms(analysis):
    return {(term["kind"], *sorted(term["columns"])) for term in analysis.to_dict()["chosen"]["terms"]}


def get_checks_by_code(analysis):
    return {check["code"]: check for check in analysis.to_dict()["checks"]}


def get_finding_levels(analysis):
    return {finding.code: finding.level for finding in analysis.findings}


def compute_coverage_mask(analysis, holdout):
    forecasts = analysis.predict(holdout.drop(columns="y"))
    return (forecasts.low <= holdout.y) & (holdout.y <= forecasts.high)


def test_spline_is_selected_and_used_in_predictions():
    analysis, holdout = (
        analyze(make_table(compute_quadratic_response)),
        make_table(compute_quadratic_response, seed=1, noise_std=0),
    )
    selected_model = analysis.to_dict()["chosen"]
    assert get_selected_terms(analysis) == {("curve", "a")}
    assert selected_model["error"] == approx(1, abs=0.1)
    assert selected_model["plain_error"] > 5
    assert (analysis.predict(holdout.drop(columns="y")).estimate - holdout.y).std() < 0.25
    assert (analysis.features.verdict["a"], get_finding_levels(analysis)["curvature"]) == ("matters", "note")
    assert analysis.cross_check.status == "agrees"


def test_coefficients_are_those_of_baseline_model():
    data = make_table(compute_quadratic_response)
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(data)), data.drop(columns="y")]), data.y)[0]
    assert list(analyze(data).coefficients.estimate) == approx(expected)


def test_proxy_for_nonlinear_term_is_negligible():
    data = make_table(compute_quadratic_response)
    data["c"] = (data.a - 5) ** 2 + 4 * np.random.default_rng(5).normal(size=len(data))
    assert analyze(data, plain=True).features.p_value["c"] < 1e-6
    assert analyze(data).features.verdict["c"] == "negligible"


def test_interaction_is_selected_and_effect_is_averaged():
    data = make_table(compute_interaction_response)
    analysis = analyze(data)
    feature, prediction_grid = (
        analysis.features.loc["a"],
        {"a": [2, 9, 2, 9], "b": [5] * 4, "c": [5] * 4, "flag": [0, 0, 1, 1]},
    )
    assert get_selected_terms(analysis) == {("interaction", "a", "flag")}
    assert list(analysis.predict(prediction_grid).estimate) == approx([55, 55, 61, 82], abs=0.4)
    assert feature.effect == approx(
        3 * data.flag.mean() * (float(feature.effect_to) - float(feature.effect_from)), rel=0.04
    )
    assert feature.effect_low < feature.effect < feature.effect_high < feature.effect + 0.5


def test_interaction_with_zero_average_effect_matters():
    analysis = analyze(make_table(lambda frame: 100 + 2 * (frame.a - 5.5) * (2 * frame.flag - 1) + frame.e))
    assert abs(analysis.features.effect["a"]) < 2
    assert analysis.features.verdict["a"] == "matters"


def test_multiplicative_target_is_logged_and_predictions_preserve_total():
    data = make_table(compute_log_linear_response)
    analysis = analyze(data)
    assert (analysis.to_dict()["chosen"]["scale"], get_selected_terms(analysis)) == ("log", set())
    assert analysis.predict(data.drop(columns="y")).estimate.sum() == approx(data.y.sum(), rel=0.005)
    assert analysis.what_if("a=+1").percent.iloc[0] == approx(100 * np.expm1(0.25), abs=4)
    assert compute_coverage_mask(analysis, make_table(compute_log_linear_response, 3000, seed=1)).mean() == approx(
        0.95, abs=0.025
    )
    residuals = data.y - analysis.predict(data.drop(columns="y")).estimate
    assert 1 < analysis.to_dict()["chosen"]["error"] / np.sqrt(np.mean(residuals**2)) < 1.05


def test_additive_target_with_wide_range_is_not_logged():
    assert (
        analyze(make_table(lambda frame: 5 * frame.a + 4 * frame.b + frame.e)).to_dict()["chosen"]["scale"] == "plain"
    )


def test_integer_feature_with_irregular_effects_becomes_factor():
    level_effects = np.array([0, 6, -3, 5, -6, 2, 8, -4, 1, 7])
    analysis = analyze(
        make_table(lambda frame: 50 + level_effects[frame.a.astype(int)] + frame.b + frame.e).astype({"a": int})
    )
    forecasts = analysis.predict({"a": list(range(1, 10)), "b": [5] * 9, "c": [5] * 9, "flag": [0] * 9})
    assert get_selected_terms(analysis) == {("levels", "a")}
    assert list(forecasts.estimate) == approx(55 + level_effects[1:], abs=0.6)


def test_linear_data_rarely_selects_extra_terms():
    selected_terms = [
        get_selected_terms(analyze(make_table(compute_linear_response, row_count, seed), cross_check="off"))
        for row_count in (40, 300)
        for seed in range(8)
    ]
    assert sum(map(bool, selected_terms)) <= 1


@pytest.mark.parametrize("row_count", [40, 200])
@pytest.mark.parametrize("outlier", [(14, 130), (100, 60)], ids=["target", "column"])
def test_single_outlier_does_not_select_spline(row_count, outlier):
    for seed in range(2):
        data = make_table(compute_linear_response, row_count, seed)
        data.loc[7, ["a", "y"]] = outlier
        analysis = analyze(data, cross_check="off")
        assert get_selected_terms(analysis) == set()
        assert {"outlier", "influential-row"} & get_finding_levels(analysis).keys()


@pytest.mark.parametrize("row_count", [40, 200])
def test_two_identical_outliers_do_not_select_spline(row_count):
    data = make_table(compute_linear_response, row_count)
    data.loc[[7, 8], ["a", "y"]] = 12, 100
    assert get_selected_terms(analyze(data, cross_check="off")) == set()


def test_small_table_stays_linear_with_curvature_warning():
    analysis = analyze(make_table(compute_quadratic_response, 25))
    assert get_selected_terms(analysis) == set()
    assert get_finding_levels(analysis)["curvature"] == "warning"


@pytest.mark.parametrize(
    ("compute_response", "code"),
    [
        (compute_quadratic_response, "curvature"),
        (compute_interaction_response, "interaction"),
        (compute_log_linear_response, "log-scale"),
    ],
)
def test_plain_option_disables_selection_and_warns(compute_response, code):
    data = make_table(compute_response)
    analysis = analyze(data, plain=True)
    beta, selected_model = analysis.coefficients.estimate.to_numpy(), analysis.to_dict()["chosen"]
    assert (selected_model["terms"], selected_model["scale"], get_finding_levels(analysis)[code]) == (
        [],
        "plain",
        "warning",
    )
    linear_predictions = beta[0] + data.drop(columns="y") @ beta[1:]
    assert list(analysis.predict(data.drop(columns="y")).estimate) == approx(list(linear_predictions))


def test_excluded_column_is_never_selected():
    assert not any(
        "flag" in term for term in get_selected_terms(analyze(make_table(compute_interaction_response), exclude="flag"))
    )


@pytest.mark.parametrize(
    "compute_response",
    [lambda frame: 200 + frame.a**3 / 5 + frame.e, compute_log_linear_response],
    ids=["cubic", "exponential"],
)
def test_extrapolation_slope_is_bounded_by_baseline_slope(compute_response):
    analysis = analyze(make_table(compute_response))
    forecasts = analysis.predict({"a": [9.9, 20, 100], "b": [5] * 3, "c": [5] * 3, "flag": [0] * 3})
    slopes = np.diff(forecasts.estimate) / [10.1, 80]
    assert (slopes > 0).all()
    assert (slopes < 1.1 * analysis.coefficients.estimate["a"]).all()
    assert list(forecasts.extrapolation) == [False, True, True]
    assert (forecasts.high - forecasts.low).is_monotonic_increasing


def test_extrapolation_is_flat_when_boundary_and_baseline_slopes_differ_in_sign():
    analysis = analyze(make_table(lambda frame: 100 - (frame.a - 7) ** 2 + frame.e))
    forecasts = analysis.predict({"a": [11, 50], "b": [5] * 2, "c": [5] * 2, "flag": [0] * 2})
    assert list(forecasts.estimate) == approx([91, 91], abs=1)


def test_prediction_intervals_adapt_to_skewed_residuals():
    def compute_response(frame):
        return 100 + 2 * frame.a + 3 * np.exp(0.8 * frame.e)

    analysis, holdout = analyze(make_table(compute_response, 1500)), make_table(compute_response, 4000, seed=1)
    forecasts = analysis.predict(holdout.drop(columns="y"))
    assert (forecasts.high - forecasts.estimate).mean() > 2 * (forecasts.estimate - forecasts.low).mean()
    assert [(holdout.y < forecasts.low).mean(), (holdout.y > forecasts.high).mean()] == approx([0.025] * 2, abs=0.015)


def test_small_sample_intervals_cover_high_variance_rows():
    def compute_response(frame):
        return 100 + 3 * frame.a + frame.a * frame.e

    holdout = make_table(compute_response, 1500, seed=99)[["a", "y"]].query("a > 8")
    analyses = (analyze(make_table(compute_response, 30, seed)[["a", "y"]], cross_check="off") for seed in range(12))
    assert np.mean([compute_coverage_mask(analysis, holdout).mean() for analysis in analyses]) > 0.86


def test_prediction_total_interval_matches_closed_form():
    data, new_rows = (
        make_table(compute_linear_response, 60),
        make_table(compute_linear_response, 50, seed=1).drop(columns="y"),
    )
    result = analyze(data, predict=new_rows, se="classical").to_dict()
    x, sums = np.column_stack([np.ones(60), data.drop(columns="y")]), np.append(50, new_rows.sum())
    margin = 2.004 * result["model"]["residual_std_error"] * np.sqrt(50 + sums @ np.linalg.solve(x.T @ x, sums))
    total = sum(row["estimate"] for row in result["predictions"])
    assert result["forecast_total"]["estimate"] == approx(total)
    assert [total - result["forecast_total"]["low"], result["forecast_total"]["high"] - total] == approx(
        [margin] * 2, rel=0.1
    )


@pytest.mark.parametrize("name", ["unit_price", "churn_rate"])
def test_price_and_rate_targets_have_no_prediction_total(name):
    data = make_table(compute_linear_response, 60).rename(columns={"y": name})
    assert analyze(data, target=name, predict=data.head(3).drop(columns=name)).to_dict()["forecast_total"] is None


def test_checks_have_consistent_status_and_skip_reason():
    analysis = analyze(make_table(compute_quadratic_response))
    checks = get_checks_by_code(analysis)
    assert len(checks) == len(analysis.to_dict()["checks"])
    assert [checks[code]["status"] for code in ("curvature", "interaction", "trend")] == ["found", "passed", "skipped"]
    assert all(check["reason"] for check in checks.values() if check["status"] == "skipped")
    assert {code for code, check in checks.items() if check["status"] == "found"} == get_finding_levels(analysis).keys()


@pytest.mark.parametrize(
    ("code", "row_count", "options"),
    [("leakage", 12, {}), ("curvature", 8, {}), ("interaction", 100, {"features": "a"}), ("extrapolation", 100, {})],
)
def test_inapplicable_check_is_skipped(code, row_count, options):
    assert (
        get_checks_by_code(analyze(make_table(compute_linear_response, row_count), **options))[code]["status"]
        == "skipped"
    )


def test_interaction_check_is_skipped_for_high_cardinality_factor():
    data = make_table(compute_linear_response)[["a", "y"]].assign(shop=[f"shop {index % 80}" for index in range(400)])
    assert get_checks_by_code(analyze(data, target="y"))["interaction"]["status"] == "skipped"


@pytest.mark.parametrize(
    ("compute_response", "formula"),
    [
        (compute_interaction_response, None),
        (compute_log_linear_response, None),
        (compute_quadratic_response, "log(y) ~ I(a**2) + center(b) + a:flag"),
    ],
)
def test_analysis_round_trips_through_pickle(compute_response, formula, tmp_path):
    data = make_table(compute_response, 150)
    original, new_rows = analyze(data, formula=formula), data.head().drop(columns="y")
    restored = pickle.loads(pickle.dumps(original))
    assert restored.to_dict() == original.to_dict()
    pd.testing.assert_frame_equal(restored.predict(new_rows), original.predict(new_rows))
    pd.testing.assert_frame_equal(restored.what_if("a=+1"), original.what_if("a=+1"))
    restored.save("report.xlsx")
    assert (tmp_path / "report.xlsx").stat().st_size > 3000


def test_heteroskedastic_small_group_rarely_selects_interaction():
    false_positive_count = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(100, 5)), columns=list("abcde")).assign(vip=np.arange(100) < 10)
        data["y"] = 20 + data.a + (1 + 3 * data.vip) * rng.normal(size=100)
        false_positive_count += ":" in analyze(data, cross_check="off").to_dict()["chosen"]["formula"]
    assert false_positive_count <= 2


def test_model_that_is_clearly_worse_than_the_baseline_is_simplified(monkeypatch):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 60))
    table = pd.DataFrame({"a": a, "b": b, "y": a**2 + 0.3 * noise})
    assert analyze(table).to_dict()["chosen"]["terms"]
    monkeypatch.setattr("olsreport.selection.selector.MAX_ERROR_RATIO", 0)
    selected = analyze(table).to_dict()["chosen"]
    assert (selected["terms"], selected["error"]) == ([], selected["plain_error"])
