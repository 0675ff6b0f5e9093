import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import get_finding, get_warning_codes, make_mixed_table, make_normal_table

from olsreport import analyze
from olsreport.diagnostics import checks


def test_clean_data_has_no_findings():
    assert [record.code for record in analyze(make_mixed_table(500)).findings] == []


def test_outlier_headline_has_spreadsheet_row_number_and_label():
    table = make_mixed_table(60).assign(name=[f"case {n}" for n in range(60)])
    table.loc[3, "a"], table.loc[20, "y"] = np.nan, 90
    analysis = analyze(table)
    record = get_finding(analysis, "outlier")
    assert (record["rows"], record["level"]) == ([22], "warning")
    assert repr(analysis).splitlines()[3].startswith("Row 22 (case 20) lies far")


def test_influential_row_message_lists_changed_verdict():
    table, noise = make_normal_table(50, "a b")
    table["y"] = table.a + noise
    table.loc[10] = [-14, 0, 9]
    record = get_finding(analyze(table), "outlier")
    assert "a from weak evidence to matters" in record["message"]
    assert get_finding(analyze(table), "influential-row")["rows"] == [12]


@pytest.mark.parametrize("plain", [False, True])
def test_curvature_is_not_reported_as_outliers(plain):
    table, noise = make_normal_table(500, "a")
    analysis = analyze(table.assign(y=table.a**2 + 0.3 * noise), plain=plain)
    assert get_warning_codes(analysis) == ["curvature"] * plain
    assert get_finding(analysis, "outlier") is None


@pytest.mark.parametrize("derive_from_target", [lambda y, c: 1.2 * y + 0.01 * c, lambda y, c: np.exp(y / 2 + 0.01 * c)])
def test_leakage_warns_without_dropping_column(derive_from_target):
    table = make_mixed_table()
    analysis = analyze(table.assign(c=derive_from_target(table.y, table.c)))
    assert get_finding(analysis, "leakage")["columns"] == ["c"]
    assert "c" in analysis.features.index


def test_heteroskedasticity_reports_its_column():
    table, noise = make_normal_table(600)
    assert get_finding(analyze(table.assign(y=table.a + noise * np.exp(0.6 * table.b))), "unequal-variance")[
        "columns"
    ] == ["b"]


def test_skewed_residuals_in_large_sample_are_a_note():
    table, noise = make_normal_table(3000)
    assert get_finding(analyze(table.assign(y=table.a + np.exp(noise / 2))), "non-normal")["level"] == "note"


def test_small_row_and_cluster_counts_warn():
    assert get_finding(analyze(make_mixed_table(9)), "few-rows")["level"] == "warning"
    assert get_finding(analyze(make_mixed_table(), cluster="shop"), "few-clusters")["level"] == "warning"


def rename_with_special_characters(table):
    return table.rename(columns={"a": "Ad $pend (k)", "b": "it's 100%!", "y": "net sales"})


def add_quadratic_target(table, noise):
    return table.assign(y=table.a**2 + table.b + noise)


def add_interaction_target(table, noise):
    return table.assign(shop=np.where(table.c > 0, "in", "out"), y=table.a * (table.c > 0) * 3 + noise).drop(
        columns="c"
    )


def add_multiplicative_target(table, noise):
    return table.assign(a=np.exp(table.a), y=np.exp(table.a + 0.5 * table.b + 0.2 * noise))


def add_category_code_target(table, noise):
    return table.assign(kind=np.arange(400) % 4 + 1, y=table.a + 3 * (np.arange(400) % 4 == 1) + noise)


@pytest.mark.parametrize("extra_columns", [0, 6])
@pytest.mark.parametrize(
    ("code", "build_table"),
    [
        ("curvature", add_quadratic_target),
        ("interaction", add_interaction_target),
        ("log-scale", add_multiplicative_target),
        ("category-codes", add_category_code_target),
    ],
)
def test_remedy_command_runs_and_reduces_error(code, build_table, extra_columns, run_cli):
    table = rename_with_special_characters(
        build_table(*make_normal_table(400, "a b c" + "".join(f" x{j}" for j in range(extra_columns))))
    )
    table.to_csv("my data.csv", index=False)
    before = analyze("my data.csv", target="net sales", plain=True)
    assert run_cli(*shlex.split(get_finding(before, code)["command"])[1:], "-o", "after.json")[0] == 0
    after = json.loads(Path("after.json").read_text("utf-8"))
    assert after["chosen"]["error"] < 0.9 * before.to_dict()["chosen"]["error"]
    assert all(
        record["level"] == "note" and not record["command"] for record in after["findings"] if record["code"] == code
    )


@pytest.mark.parametrize(("column", "rows", "factor"), [("a", [10, 50], 100), ("y", [3, 17, 29, 41, 55], 10)])
def test_masked_outliers_are_all_reported(column, rows, factor):
    table, noise = make_normal_table(60, "a b")
    table = table.assign(a=20 + 5 * table.a, y=lambda t: 2 * t.a + 3 * noise)
    table.loc[rows, column] *= factor
    assert sorted(get_finding(analyze(table), "outlier")["rows"]) == [row + 2 for row in rows]


def test_log_scale_and_heteroskedasticity_are_not_reported_as_outliers():
    table, noise = make_normal_table(400, "a b")
    assert get_warning_codes(analyze(table.assign(y=np.exp(table.a + 0.5 * noise)), plain=True)) == ["log-scale"]
    table["group"] = np.where(table.index % 8, "calm", "wild")
    assert not get_finding(analyze(table.assign(y=table.a + noise * np.where(table.index % 8, 1, 6))), "outlier")


def test_leakage_ignores_high_leverage_row_and_detects_ratio():
    table, noise = make_normal_table(60, "a b")
    table.loc[0, "a"] = 30
    assert not get_finding(analyze(table.assign(y=3 * table.a + noise)), "leakage")
    table = table.assign(a=100 + 10 * table.b, y=90 + 9 * noise).drop(columns="b")
    assert get_finding(analyze(table.assign(ratio=(table.y / table.a).round(3))), "leakage")


def test_perfect_fit_remedy_removes_identity_from_formula():
    table, _ = make_normal_table(60)
    analysis = analyze(table.assign(y=table.a * table.b), formula="y ~ a*b + I(c**2)")
    assert "formula='y ~ I(c**2)'" in get_finding(analysis, "perfect-fit")["command"]


def test_omitted_intercept_is_not_reported_as_curvature():
    table, noise = make_normal_table(200, "a b")
    analysis = analyze(table.assign(y=50 + table.a + noise), no_intercept=True)
    assert get_warning_codes(analysis) == ["no-intercept"]


def test_misspecified_weights_are_reported_as_heteroskedasticity():
    table, noise = make_normal_table(400, "a")
    table = table.assign(w=1 + table.index % 100, y=table.a + noise)
    assert get_finding(analyze(table, weights="w"), "unequal-variance")["columns"] == ["w"]


def test_outlier_message_reports_extreme_feature_value():
    table, noise = make_normal_table(200, "a")
    table = table.assign(items=table.index % 8 + 1, y=lambda t: 20 * t["items"] + noise)
    table.loc[100, "items"] = 500
    assert "items is 500 where most rows have 1 to 8" in get_finding(analyze(table), "outlier")["message"]


def test_feature_named_after_target_is_not_leakage():
    table, noise = make_normal_table(200, "sales_calls")
    assert not get_finding(analyze(table.assign(sales=table.sales_calls + noise)), "leakage")


NEW_CHECK_SOURCE = """
from dataclasses import dataclass

from olsreport.diagnostics.checks._base import CheckResult, Diagnostic
from olsreport.findings import Check

CHECKS = (
    Check("round-count", priority=1, section="data"),
    Check("always-passes", priority=2, passed_text="Nothing is upside down."),
    Check("never-runs", priority=3, skipped_name="moon phases"),
)


@dataclass(frozen=True)
class RoundCount(Diagnostic):
    row_count: int

    def render_message(self, formatter):
        return t"{formatter.target} has exactly {self.row_count:,} rows.", "It may be <truncated>."


def detect_problems(context):
    yield CheckResult("round-count", [RoundCount(context.fit.dataset.observation_count, level="warning")])
    yield CheckResult("never-runs", skip_reason="there is no moon")
"""


def test_new_check_module_reaches_json_html_and_fail_on(run_cli, monkeypatch, request, tmp_path):
    (tmp_path / "round_count.py").write_text(NEW_CHECK_SOURCE)
    monkeypatch.setattr(checks, "__path__", [*checks.__path__, str(tmp_path)])
    request.addfinalizer(lambda: sys.modules.pop(f"{checks.__name__}.round_count", None))
    make_mixed_table(1000).to_csv("data.csv", index=False)
    arguments = ["--cross-check", "off", "--fail-on", "round-count", "-o", "report.json", "-o", "report.html"]
    assert run_cli("data.csv", *arguments)[0] == 1

    result = json.loads(Path("report.json").read_text("utf-8"))
    assert result["findings"][0]["message"] == "y has exactly 1,000 rows. It may be <truncated>."
    assert result["checks"][:3] == [
        {"code": "round-count", "status": "found", "reason": "y has exactly 1,000 rows."},
        {"code": "always-passes", "status": "passed", "reason": None},
        {"code": "never-runs", "status": "skipped", "reason": "there is no moon"},
    ]
    before_data_section, data_section = Path("report.html").read_text("utf-8").split('<section id="data">')
    assert "<var>y</var> has exactly 1,000 rows.</span> It may be &lt;truncated&gt;." in data_section
    assert "<li>Nothing is upside down.</li>" in before_data_section
    assert "<li>Moon phases: there is no moon.</li>" in before_data_section


def test_check_codes_are_unique():
    codes = [check.code for check in checks.list_checks()]
    assert len(codes) == len(set(codes))


def test_api_findings_are_plain_strings():
    table = make_mixed_table()
    findings = analyze(table.assign(c=1.2 * table.y + 0.01 * table.c)).findings
    assert {type(text) for record in findings for text in (record.headline, record.detail)} == {str}
