"""Comparisons with stored output of R's lm, sandwich and car; reference/make_reference.R writes it."""

import json
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from olsreport import analyze

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
DATA_PATH, R_OUTPUT = REFERENCE_DIRECTORY / "panel.csv", json.loads((REFERENCE_DIRECTORY / "r_output.json").read_text())
BASE_OPTIONS = {"features": "region,size,age"}
FORMULA = "log(y) ~ log(size) + age + region + I(age^2) + age:region"
OPTIONS = {
    **{kind: BASE_OPTIONS | {"se": kind} for kind in ("classical", "hc0", "hc1", "hc2", "hc3", "hac")},
    "cluster": BASE_OPTIONS | {"cluster": "firm"},
    "weights": BASE_OPTIONS | {"weights": "w"},
    "weights_cluster": BASE_OPTIONS | {"weights": "w", "cluster": "firm"},
    "baseline": BASE_OPTIONS | {"baseline": "region=west"},
    "categorical": {"features": "grade,size", "categorical": "grade"},
    "no_intercept": BASE_OPTIONS | {"no_intercept": True},
    "formula": {"formula": FORMULA},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_fit_matches_r(name):
    analysis = analyze(DATA_PATH, **OPTIONS[name])
    actual = analysis.coefficients.to_dict("list") | analysis.to_dict()["model"]
    for key, expected in R_OUTPUT["fits"][name].items():
        assert actual[key] == approx(expected, rel=1e-8), key
    assert analysis.cross_check.status == "agrees"


def test_feature_statistics_match_r():
    features = analyze(DATA_PATH, **BASE_OPTIONS, time="none", plain=True).features
    for key, expected in R_OUTPUT["features"].items():
        assert list(features[key]) == approx(expected, rel=1e-8), key
    assert features.p_value["size"] == approx(R_OUTPUT["size_p_value"], rel=1e-6)


def test_weighted_influence_measures_match_r():
    analyze(DATA_PATH, **OPTIONS["weights"], plain=True).save("out.xlsx")
    rows = pd.read_excel("out.xlsx", "Rows", engine="openpyxl")
    for key, expected in R_OUTPUT["rows"].items():
        assert list(rows[key]) == approx(expected, rel=1e-8), key


def test_log_target_predictions_are_back_transformed_with_smearing():
    analysis, table = analyze(DATA_PATH, formula=FORMULA, plain=True), pd.read_csv(DATA_PATH)
    forecasts = analysis.predict(table).estimate
    smearing = forecasts[:4] / R_OUTPUT["logged_forecasts"]
    assert list(smearing) == approx([smearing[0]] * 4, rel=1e-10)
    assert forecasts.sum() == approx(table.y.sum())
    assert analysis.to_dict()["model"]["forecast_scale"] == "mean"


def test_nested_f_test_matches_r():
    alternative = analyze(DATA_PATH, **BASE_OPTIONS, compare="y ~ . + size:region").to_dict()["comparison"]["models"][1]
    assert (alternative["f_statistic"], alternative["p_value"]) == approx(
        (R_OUTPUT["nested"]["f"], R_OUTPUT["nested"]["p"]), rel=1e-8
    )
