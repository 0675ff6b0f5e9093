"""Scoring of ordinal categories."""

from math import nan

import numpy as np
import pandas as pd
import pytest

from olsreport.io.reader import read_table
from olsreport.options import Options


def read_scores(data, labels):
    levels = read_table(data, Options()).columns[0].levels
    return [levels.scores[levels.names.index(label)] for label in labels] if levels.scores else []


def make_responses(cells):
    return pd.DataFrame({"answer": cells, "y": np.arange(len(cells)) % 7}).sample(200, replace=True, random_state=1)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("Strongly disagree,Disagree,Neither agree nor disagree,Agree,Strongly agree", [1, 2, 3, 4, 5]),
        ("STRONGLY DISAGREE,DISAGREE,AGREE,STRONGLY AGREE,Don't know,N/A", [1, 2, 4, 5, nan, nan]),
        ("Strongly disagree,Disagree,Neutral,Somewhat agree,Agree,Strongly agree", [1, 2, 4, 5, 6, 7]),
        ("Very dissatisfied,Somewhat dissatisfied,Neutral,Somewhat satisfied,Very satisfied", [1, 2, 3, 4, 5]),
        ("Not at all likely,Slightly likely,Very likely,Extremely likely", [1, 2, 4, 5]),
        ("Not important,Slightly important,Moderately important,Important,Very important", [1, 2, 3, 4, 5]),
        ("never,rarely,often,always", [1, 2, 4, 5]),
        ("Poor,Fair,Good,Very good,Excellent", [1, 2, 3, 4, 5]),
        ("Low,Medium,High", [1, 2, 3]),
        ("1 - Very poor,2 - Could be better,4 - Good,5 - Excellent,9 - Don't know", [1, 2, 4, 5, nan]),
        ("1 - Not at all likely,2,3,4,5 - Extremely likely", [1, 2, 3, 4, 5]),
        ("1 - North,2 - South,3 - East", []),
        ("Low,High,Don't know", []),
        ("Good,Fair,Poor,Premium", []),
    ],
)
def test_ordinal_labels_are_scored_by_rank(labels, expected):
    np.testing.assert_array_equal(read_scores(make_responses(labels.split(",")), labels.split(",")), expected)


@pytest.mark.parametrize("ordered", [True, False])
def test_declared_category_order_is_preserved(tmp_path, ordered):
    used = ["tin", "bronze", "gold"]
    frame = make_responses(pd.Categorical(used, ["tin", "bronze", "silver", "gold"], ordered))
    frame.to_parquet(tmp_path / "tiers.parquet")
    for data in (frame, tmp_path / "tiers.parquet"):
        assert read_scores(data, used) == ([1, 2, 4] if ordered else [])
