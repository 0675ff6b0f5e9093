"""Derived rows are excluded, and data rows that resemble them are kept."""

import numpy as np
import pandas as pd
import pytest
from helpers import read_dataframe, write_file

from olsreport import analyze

RANDOM = np.random.default_rng(0)
DATA_ROWS = pd.DataFrame(RANDOM.uniform([5, 500, 9000], [40, 4000, 15000], (24, 3)).round(2), columns=["a", "b", "y"])
DATA_ROWS.insert(0, "label", [f"Shop {n}" for n in range(24)])
VALUES = DATA_ROWS[["a", "b", "y"]]


def make_row(label, values):
    return pd.DataFrame([[label, *np.round(values, 2)]], columns=DATA_ROWS.columns)


def make_subtotaled_parts(label):
    parts = [
        part
        for start in range(0, 24, 6)
        for part in (DATA_ROWS[start : start + 6], make_row(label, VALUES[start : start + 6].sum()))
    ]
    halves = [make_row("half", half.sum()) for half in (VALUES[:12], VALUES[12:])]
    return [*parts[:4], halves[0], *parts[4:], halves[1], make_row("", VALUES.sum())]


LAYOUTS = {
    "subtotals with an unrecognized label": make_subtotaled_parts("Q"),
    "subtotals with no label": make_subtotaled_parts(""),
    "a sum and an average": [DATA_ROWS, make_row("", VALUES.sum()), make_row("", VALUES.mean())],
    "a total above and below": [make_row("", VALUES.sum()), DATA_ROWS, make_row("", VALUES.sum())],
    "rows after the total": [
        DATA_ROWS,
        make_row("Total", VALUES.sum()),
        make_row("Last year", 0.9 * VALUES.sum()),
        make_row("%", [11] * 3),
    ],
    "an average with an unrecognized label": [DATA_ROWS, make_row("Gemiddelde", VALUES.mean())],
    "statistics": [DATA_ROWS, make_row("Mean", VALUES.mean()), make_row("SD", VALUES.std()), make_row("N", [24] * 3)],
    "minimum and maximum": [DATA_ROWS, make_row("Min", VALUES.min()), make_row("Max", VALUES.max())],
    "formulas filled down": [DATA_ROWS, *[make_row("", [np.nan, 0, 0])] * 70],
}


@pytest.mark.parametrize("block_size", [300, 1 << 20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_derived_rows_are_excluded_and_counted(layout, block_size, set_block_bytes):
    set_block_bytes(block_size)
    table = pd.concat(LAYOUTS[layout])
    path = write_file(table.to_csv(index=False))
    assert list(read_dataframe(path).y) == list(DATA_ROWS.y)
    data = analyze(path).to_dict()["data"]
    assert (data["rows_read"], data["rows_used"]) == (len(table), 24)


@pytest.mark.parametrize("name", ["SD", "Min", "Max", "Total", "Average"])
def test_last_data_row_with_summary_label_is_kept(name):
    assert (
        len(read_dataframe(write_file(pd.concat([DATA_ROWS, make_row(name, [8, 3500, 10000])]).to_csv(index=False))))
        == 25
    )


def test_small_integers_that_sum_by_chance_are_kept():
    table = pd.DataFrame({"a": [0, 1, 0, 2, 0, 0, 3, 0, 6], "y": [1, -4, 2, 5, -3, 0, 2, 1, 4]})
    assert len(read_dataframe(table)) == 9
