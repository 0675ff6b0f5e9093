from dataclasses import replace
from pathlib import Path

import pytest
from helpers import SHOP_PATH, make_mixed_table, make_normal_table

from olsreport import analyze
from olsreport.estimation import in_sample, irls
from olsreport.inference import cross_check, reference
from olsreport.preprocessing import dataset

CORRUPTIONS = {
    "beta": (irls, "solve_rows", lambda fit: replace(fit, beta=fit.beta * (1 + 1e-5))),
    "solution": (irls, "solve_rows", lambda fit: replace(fit, q_coefficients=fit.q_coefficients * (1 + 1e-5))),
    "rss": (irls, "solve_rows", lambda fit: replace(fit, rss=fit.rss * (1 + 1e-5))),
    "meat": (in_sample, "summarize_residuals", lambda residuals: replace(residuals, meat=residuals.meat * (1 + 1e-5))),
}


def inject_fault(monkeypatch, name, only_large=False):
    module, function_name, perturb = CORRUPTIONS[name]
    original = getattr(module, function_name)

    def call_with_corruption(*arguments, **keywords):
        result = original(*arguments, **keywords)
        return result if only_large and not arguments[0].stream else perturb(result)

    monkeypatch.setattr(module, function_name, call_with_corruption)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corrupted_fit_shows_error_banner_and_exits_with_status_3(name, monkeypatch, run_cli):
    inject_fault(monkeypatch, name)
    status, _, errors = run_cli(SHOP_PATH)
    assert status == 3
    assert "disagrees" in errors
    assert 'class="notice error"' in Path("sales.report.html").read_text("utf-8")


@pytest.fixture
def large_table(monkeypatch):
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", 100)
    monkeypatch.setattr(cross_check, "MAX_FULL_ELEMENTS", 0)
    return make_mixed_table(500)


def test_large_table_is_cross_checked_on_reported_sample(large_table):
    analysis = analyze(large_table)
    assert (analysis.cross_check.status, analysis.cross_check.rows) == ("agrees", 100)
    assert "on a sample of 100 rows" in " ".join(repr(analysis).split())
    assert analyze(large_table, cross_check="full").cross_check.rows == 500
    assert analyze(large_table, cross_check="off").cross_check.status == "skipped"


@pytest.mark.parametrize("name", ["beta", "solution"])
def test_fault_outside_sample_is_detected_on_full_data(name, large_table, monkeypatch):
    inject_fault(monkeypatch, name, only_large=True)
    assert analyze(large_table).cross_check.status == "disagrees"


def test_coefficient_error_is_detected_in_near_perfect_fit(monkeypatch):
    table, noise = make_normal_table(50, "a")
    table = table.assign(a=table.a + 1e6, y=lambda frame: frame.a + 1e-6 * noise)
    assert analyze(table, no_intercept=True).cross_check.status == "agrees"
    original = reference.fit_reference

    def fit_with_one_percent_error(**keywords):
        result = original(**keywords)
        return result | {"estimate": 1.01 * result["estimate"]}

    monkeypatch.setattr(reference, "fit_reference", fit_with_one_percent_error)
    assert analyze(table, no_intercept=True).cross_check.status == "disagrees"


def test_wide_model_is_cross_checked_on_reported_coefficient_subset(large_table, monkeypatch):
    monkeypatch.setattr(cross_check, "MAX_COEFFICIENTS", 5)
    analysis = analyze(large_table)
    assert (analysis.cross_check.status, analysis.cross_check.coefficients) == ("agrees", 3)
    assert "100 rows and 3 coefficients" in " ".join(repr(analysis).split())
    assert analyze(large_table, cross_check="full").cross_check.coefficients is None
    inject_fault(monkeypatch, "solution", only_large=True)
    assert analyze(large_table).cross_check.status == "disagrees"


def test_wide_rank_deficient_model_passes_full_cross_check():
    table, noise = make_normal_table(800, " ".join(f"x{index}" for index in range(530)))
    analysis = analyze(table.assign(x100=table.x0 + table.x1, y=3 * table.x529 + noise), plain=True)
    assert (analysis.cross_check.status, analysis.cross_check.sampled) == ("agrees", False)
    assert len(analysis.coefficients) == 530
    assert list(analysis.features.query("verdict == 'matters'").index) == ["x529"]
