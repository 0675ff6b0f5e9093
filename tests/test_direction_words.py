"""Every direction word and sign in a report agrees with the figures beside it, and with the JSON figure it describes.

Every rule of `direction_rules.py` is applied to the report of every table of `direction_tables.py`.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from direction_rules import RULES
from direction_tables import GENERATORS, make_level_table

import olsreport
from olsreport.report.report import Report

SEEDS = range(2)


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    """Plots take most of the time of a Markdown export, and add no sentences."""
    monkeypatch.setattr(Report, "plots", {})


def collect_lines(analysis, result):
    """Return the Markdown report's lines without markup, the terminal's paragraphs, and the JSON's sentences."""
    analysis.save("report.md")
    lines = re.sub(r"[*\\]", "", Path("report.md").read_text("utf-8")).splitlines()
    lines += re.split(r"\n\n|\n  - ", repr(analysis))
    lines += [feature["reason"] for feature in result["features"]]
    lines += [finding["message"] for finding in result["findings"]]
    return [" ".join(line.split()) for line in lines]


def apply_rules(table, **options):
    """Assert every rule on each of its matches in the report of `table`, and return the names of those that match."""
    analysis = olsreport.analyze(table, target="y", cross_check="off", **options)
    result, matched_rules = analysis.to_dict(), set()
    for line in collect_lines(analysis, result):
        for name, (pattern, check) in RULES.items():
            for match in pattern.finditer(line):
                matched_rules.add(name)
                try:
                    check(result, *match.groups())
                except Exception as error:
                    error.add_note(f"rule {name!r} matched {match[0]!r} in {line!r}")
                    raise
    return matched_rules


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("generator_name", GENERATORS)
def test_direction_words_agree_with_figures(generator_name, sign, seed):
    generate, expected_rules = GENERATORS[generator_name]
    table, options = generate(sign, np.random.default_rng(seed))
    assert not expected_rules - apply_rules(table, **options), Path("report.md").read_text("utf-8")[:1500]


def test_highest_common_level_below_the_mean_is_not_called_above_average():
    """The rare levels raise the mean to about 54, and the highest level with 10 or more rows has a mean of 30."""
    means, row_counts = [*range(20, 32, 2), *[200] * 8], [40] * 6 + [6] * 8
    assert "verdict_row" in apply_rules(make_level_table(np.random.default_rng(0), means, row_counts))
