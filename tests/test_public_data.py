"""Tests on public data sets, which are not distributed with the project. Skipped when they are absent."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import SHARED_DATA_DIRECTORY, get_finding, requires_shared_data

from olsreport import analyze

pytestmark = requires_shared_data
TARGETS = {"Auto.csv": "mpg", "mtcars.csv": "mpg", "airquality.csv": "Ozone", "Financial Sample.csv": "Profit"}


@pytest.mark.parametrize(
    "path",
    sorted([*SHARED_DATA_DIRECTORY.glob("real/*"), *SHARED_DATA_DIRECTORY.glob("messy/*")]),
    ids=lambda path: path.name,
)
def test_report_is_small_and_valid_and_suggested_commands_run(path, run_cli, monkeypatch, tmp_path):
    analysis = analyze(path, target=TARGETS.get(path.name))
    analysis.save("out.html")
    page = Path("out.html").read_text("utf-8")
    assert analysis.cross_check.status == "agrees"
    assert len(page.encode()) < 1_500_000
    assert not re.search(r"\b(nan|inf)\b|p = 0(\.000)?\b(?!\.)|\.\d{11}", re.sub(r"<[^>]*>", " ", page))
    monkeypatch.chdir(path.parent)
    for record in analysis.to_dict()["findings"]:
        if record["command"] and record["code"] != "missing-code":
            assert run_cli(*shlex.split(record["command"])[1:], "-o", tmp_path / "next.json")[0] == 0, record["command"]


@pytest.mark.parametrize(
    ("name", "code", "column"),
    [
        ("insurance.csv", "interaction", "bmi"),
        ("Auto.csv", "curvature", "year"),
        ("diamonds.csv", "log-scale", "price"),
    ],
)
def test_expected_functional_form_is_selected(name, code, column):
    record = get_finding(analyze(SHARED_DATA_DIRECTORY / "real" / name, target=TARGETS.get(name)), code)
    assert (record["level"], column in record["columns"]) == ("note", True)
