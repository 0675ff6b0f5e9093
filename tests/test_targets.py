"""The default target, and targets that are recoded as yes or no."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_finding, write_file
from pytest import approx

from olsreport import InputError, analyze


def make_applicants(row_count=400):
    rng = np.random.default_rng(0)
    score = rng.normal(size=row_count)
    return pd.DataFrame({"score": score, "fee": rng.uniform(10, 90, row_count)}), score + rng.logistic(
        size=row_count
    ) > 1


@pytest.mark.parametrize(
    ("yes", "no", "options"),
    [
        ("died", "survived", {}),
        ("Yes", "", {}),
        ("x", "", {}),
        ("1", "", {}),
        ("2", "1", {}),
        ("a", "b", {"positive": "a"}),
    ],
)
def test_two_valued_target_equals_its_indicator(yes, no, options):
    table, is_positive = make_applicants()
    expected = analyze(table.assign(state=is_positive * 1), target="state").features
    path = write_file(table.assign(state=np.where(is_positive, yes, no)).to_csv(index=False))
    analysis = analyze(path, target="state", **options)
    assert list(analysis.features.effect) == approx(list(expected.effect))
    assert f"the rate of {yes}" in get_finding(analysis, "yes-no-target")["message"]


def test_positive_selects_majority_level_or_one_of_many():
    table, is_positive = make_applicants()
    [effect, _] = analyze(table.assign(state=is_positive * 1), target="state").features.effect
    flipped = analyze(table.assign(state=np.where(is_positive, "Yes", "No")), target="state", positive="no")
    assert flipped.features.effect["score"] == approx(-effect)
    states = np.where(is_positive, "won", np.where(table.fee > 50, "lost", "open"))
    analysis = analyze(table.assign(state=states), positive="won")
    assert analysis.features.effect["score"] == approx(effect)
    assert "the rate of state “won”" in " ".join(repr(analysis).split())


def test_blank_beside_two_levels_is_missing():
    table, is_positive = make_applicants()
    states = np.where(table.index < 60, "", np.where(is_positive, "Yes", "No"))
    analysis = analyze(write_file(table.assign(state=states).to_csv(index=False)), target="state")
    assert analysis.to_dict()["data"]["rows_used"] == 340
    assert analysis.to_dict()["model"]["target_mean"] == approx(is_positive[60:].mean())


@pytest.mark.parametrize(("options", "message"), [({}, "--positive"), ({"positive": "tied"}, "no level “tied”")])
def test_target_with_three_levels_requires_valid_positive(options, message):
    table = make_applicants(30)[0].assign(state=["won", "lost", "open"] * 10)
    with pytest.raises(InputError, match=message):
        analyze(table, target="state", **options)


@pytest.mark.parametrize(
    "name", ["Churn", "Attrition", "Survived", "converted", "is_churned", "Outcome", "Exited", "default"]
)
@pytest.mark.parametrize("levels", [("Yes", "No"), (1, 0), ("left", "stayed")])
def test_column_named_like_an_outcome_is_the_default_target(name, levels):
    table, is_positive = make_applicants(60)
    table.insert(1, name, np.where(is_positive, *levels))
    assert analyze(table, cross_check="off").to_dict()["model"]["target"] == name


def test_sales_is_preferred_to_binary_flag_as_default_target():
    table, is_positive = make_applicants(60)
    table = table.rename(columns={"fee": "sales"}).assign(cancelled=is_positive * 1)
    assert analyze(table).to_dict()["model"]["target"] == "sales"
