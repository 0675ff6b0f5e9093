"""Absorbed fixed effects against dummy regression, including poorly connected groupings."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

from olsreport import analyze
from olsreport.design.batches import Batch, BatchStream
from olsreport.design.matrix import DesignMatrix
from olsreport.estimation import cross_tabulation
from olsreport.estimation.fixed_effects import fit_fixed_effects
from olsreport.preprocessing.grouping import Grouping

ROW_COUNT = 1200
LAYOUTS = {
    "crossed": lambda base_codes, draw_codes: [base_codes, draw_codes(30)],
    "dense": lambda base_codes, draw_codes: [base_codes % 10, draw_codes(6)],
    "nested": lambda base_codes, draw_codes: [base_codes // 10, base_codes],
    "chained": lambda base_codes, draw_codes: [base_codes, base_codes + draw_codes(2)],
    "islands": lambda base_codes, draw_codes: [base_codes, base_codes // 50 * 5 + draw_codes(5)],
    "three": lambda base_codes, draw_codes: [draw_codes(7), base_codes, draw_codes(40)],
    "three, one nested": lambda base_codes, draw_codes: [base_codes, draw_codes(40), base_codes // 10],
    "mostly absent": lambda base_codes, draw_codes: [base_codes * 50, draw_codes(30) * 3],
}


@pytest.mark.parametrize("split", [False, True], ids=["unsplit", "split"])
@pytest.mark.parametrize("weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_demeaned_columns_match_dummy_regression_residuals(layout, weighted, split, monkeypatch):
    monkeypatch.setattr(cross_tabulation, "PARALLEL_ROW_THRESHOLD", 100 if split else ROW_COUNT)
    rng = np.random.default_rng(0)
    codes = LAYOUTS[layout](rng.integers(200, size=ROW_COUNT), lambda count: rng.integers(count, size=ROW_COUNT))
    groupings = [Grouping(str(index), group_codes.max() + 1) for index, group_codes in enumerate(codes)]
    columns = np.vstack([np.ones(ROW_COUNT), rng.normal(size=(2, ROW_COUNT)) + np.sin(codes[0]), np.cos(codes[1])])
    y, weights = rng.normal(size=ROW_COUNT) + codes[1] % 3, rng.uniform(0.1, 5, ROW_COUNT) if weighted else None
    codes_by_grouping = {str(index): group_codes for index, group_codes in enumerate(codes)}
    batch = Batch(
        DesignMatrix.from_dense(columns),
        y,
        weights,
        None,
        np.arange(ROW_COUNT),
        np.arange(ROW_COUNT),
        codes_by_grouping,
    )
    fixed_effects = fit_fixed_effects(BatchStream.from_batch(batch), groupings)
    demeaned = fixed_effects.demean_batch(batch)

    dummies = np.vstack([group_codes == np.unique(group_codes)[:, None] for group_codes in codes]) * 1.0
    original = np.vstack([columns[1:], y])
    expected = (
        original
        - np.linalg.lstsq(batch.apply_sqrt_weights(dummies).T, batch.apply_sqrt_weights(original).T)[0].T @ dummies
    )
    assert np.vstack([demeaned.matrix.dense[1:], demeaned.y]) == approx(expected, abs=1e-7)
    assert list(fixed_effects.is_absorbed) == [False, False, False, True, False]
    assert 1 + sum(fixed_effects.ranks) == np.linalg.matrix_rank(dummies)


@pytest.mark.parametrize("family", ["normal", "logistic", "poisson"])
def test_fixed_effect_predictions_are_close_to_dummy_regression(family):
    rng, branch = np.random.default_rng(0), np.arange(3000) % 10
    data = pd.DataFrame({"branch": [f"B{index}" for index in branch], "offer": rng.choice(["a", "b", "c"], 3000)})
    data["price"] = 1e9 + rng.normal(size=3000)
    linear_predictor = rng.normal(0, 0.4, 10)[branch] + 0.6 * (data.offer == "b") - 0.4 * (data.price - 1e9)
    draw_target, reference = {
        "normal": (rng.normal, smf.ols),
        "logistic": (lambda eta: (rng.logistic(eta) > 0) * 1, smf.logit),
        "poisson": (lambda eta: rng.poisson(np.exp(eta)), smf.poisson),
    }[family]
    data["y"] = draw_target(linear_predictor)
    analysis = analyze(data, unit="branch", target="y")
    assert (analysis.to_dict()["chosen"]["family"], "| branch" in analysis.to_dict()["chosen"]["formula"]) == (
        family,
        True,
    )
    expected = reference("y ~ branch + offer + I(price - 1e9)", data).fit(disp=False).predict()
    # Predictions shrink each fixed effect toward the overall mean, which preserves the mean prediction.
    assert analysis.predict(data).estimate.mean() == approx(data.y.mean(), abs=1e-5 if family == "normal" else 0.005)
    assert list(analysis.predict(data).estimate) == approx(expected, abs=0.025, rel=0.04)


def make_pupil_table(seed, school_count=40, school_std=6, funding_effect=0):
    """Return pupils nested in classes and schools. `funding` varies by school, and `size` and `years` by class."""
    rng, classes = np.random.default_rng(seed), np.arange(school_count * 6).repeat(5)
    school, draw_class_values = classes // 6, lambda: rng.normal(size=school_count * 6)[classes]
    data = pd.DataFrame(
        {"school_id": [f"S{index}" for index in school], "class_id": [f"C{index}" for index in classes]}
    )
    data["funding"], data["size"] = rng.normal(50, 10, school_count)[school], 25 + 3 * draw_class_values()
    data["years"] = 10 + 2 * draw_class_values() + rng.normal(0, 2, school_count)[school]
    group_effects = (
        school_std * rng.normal(size=school_count)[school] + 2 * draw_class_values() + funding_effect * data.funding
    )
    return data.assign(mark=60 + group_effects - data["size"] + rng.normal(0, 4, len(data)))


@pytest.mark.parametrize("school_count", [40, 120])
def test_group_level_feature_is_tested_at_its_coarsest_grouping(school_count):
    data = make_pupil_table(0, school_count, funding_effect=0.5)
    analysis = analyze(data, target="mark", se="classical")
    assert analysis.cross_check.status == "agrees"
    coefficients = pd.DataFrame(analysis.to_dict()["chosen"]["coefficients"]).set_index("term")
    classes = data.groupby(["school_id", "class_id"], as_index=False).mean()
    within = smf.ols("mark ~ size + years + school_id", classes).fit()
    adjusted_classes = classes.assign(mark=classes.mark - classes[["size", "years"]] @ within.params[["size", "years"]])
    between = smf.ols("mark ~ funding", adjusted_classes.groupby("school_id").mean(numeric_only=True)).fit()
    for name, reference in (("size", within), ("years", within), ("funding", between)):
        assert [coefficients.estimate[name], coefficients.p_value[name]] == approx(
            [reference.params[name], reference.pvalues[name]], rel=1e-6, abs=0
        )
    assert set(analysis.features.query("verdict == 'matters'").index) == {"school_id", "class_id", "funding", "size"}


def test_outer_grouping_is_tested_against_nested_group_variance():
    analyses = (analyze(make_pupil_table(seed, school_std=0), target="mark", cross_check="off") for seed in range(9))
    assert np.median([analysis.features.p_value["school_id"] for analysis in analyses]) > 0.15


def test_unseen_nested_group_is_predicted_from_its_parent_effect():
    data = make_pupil_table(1, 120)
    forecasts = analyze(data, target="mark").predict(data.assign(class_id="new"))
    assert (forecasts.estimate - data.mark).std() < 1.05 * np.hypot(2, 4)


def test_small_groups_do_not_trigger_influential_row_finding():
    analyses = (analyze(make_pupil_table(seed), target="mark", cross_check="off") for seed in range(12))
    assert "influential-row" not in {finding.code for analysis in analyses for finding in analysis.findings}


def test_numeric_school_codes_are_detected_as_grouping():
    data = make_pupil_table(0, 80).drop(columns="class_id")
    codes = np.random.default_rng(0).choice(np.arange(1200, 9600), 80, replace=False)
    coded = data.drop(columns="school_id").assign(School=codes[data.school_id.str[1:].astype(int)])
    assert analyze(coded, target="mark").features.p_value["funding"] == approx(
        analyze(data, target="mark").features.p_value["funding"]
    )


@pytest.mark.parametrize("product_count", [600, 1200])
def test_product_name_column_does_not_mask_product_id_effect(product_count):
    rng, product = np.random.default_rng(0), np.arange(product_count).repeat(4)
    name = np.where((product == 7) & (product_count > 1000), 8, product)
    data = pd.DataFrame(
        {"product_id": [f"P{index}" for index in product], "product name": [f"the {index}th" for index in name]}
    )
    data["price"] = rng.normal(size=len(data))
    data["sales"] = 50 + 5 * rng.normal(size=product_count)[product] - data.price + rng.normal(size=len(data))
    assert analyze(data).features.verdict["product_id"] == "matters"
