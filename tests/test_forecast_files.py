"""Exported forecasts have typed dates, and keys keep every digit."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import make_mixed_table, write_file
from test_command import make_weekly_sales

from olsreport import analyze


def read_forecast_sheet(analysis):
    analysis.save("out.xlsx")
    return {
        header: cells for header, *cells in zip(*openpyxl.load_workbook("out.xlsx")["Forecasts"].values, strict=True)
    }


def test_forecast_periods_are_dates_for_every_unit():
    series = make_weekly_sales()
    panel = pd.concat([series.assign(store=name, sales=series.sales + 500 * index) for index, name in enumerate("ABC")])
    panel["sales"] += np.random.default_rng(0).normal(0, 50, len(panel)).round()
    sheet = read_forecast_sheet(analyze(panel, target="sales", ahead=2))
    assert (sheet["week"], sheet["store"]) == ([datetime(2024, 7, 15)] * 3 + [datetime(2024, 7, 22)] * 3, [*"ABCABC"])


def test_integer_periods_are_not_dates():
    sheet = read_forecast_sheet(analyze(make_weekly_sales().assign(week=range(1, 81)), time="week", ahead=2))
    assert [int(cell) for cell in sheet["week"]] == [81, 82]


def test_input_dates_are_converted_only_if_valid_and_unambiguous():
    new_path = write_file(
        "week,price,sent,quarter,doubtful,founded\n"
        "15.07.2024,9,2024-07-01 09:30,2024-Q3,01/02/2024,1850-01-01\n"
        "22.07.2024,10,2023-02-31 10:00,2024-Q4,02/01/2024,1950-01-01\n"
    )
    sheet = read_forecast_sheet(analyze(make_weekly_sales(), predict=new_path))
    assert sheet["week"] == [datetime(2024, 7, 15), datetime(2024, 7, 22)]
    assert sheet["sent"] == [datetime(2024, 7, 1, 9, 30), "2023-02-31 10:00"]
    assert (sheet["quarter"], sheet["doubtful"]) == (["2024-Q3", "2024-Q4"], ["01/02/2024", "02/01/2024"])
    assert sheet["founded"] == ["1850-01-01", datetime(1950, 1, 1)]


@pytest.mark.parametrize(
    ("keys", "arrow_type"),
    [
        ([2**53 + 1, 2**53 + 3, 2**63 - 1], pa.int64()),
        ([7, None, 2**62 + 1], pa.int64()),
        ([12345678901, None, 999999999999999], pa.int64()),
        ([7, -(2**62) - 1, 8], pa.int64()),
        ([2**64 - 1, 2**64 - 2, 10**15 + 1], pa.uint64()),
    ],
)
def test_keys_from_parquet_keep_every_digit(keys, arrow_type):
    pq.write_table(pa.table(make_mixed_table(3)).add_column(0, "id", pa.array(keys, arrow_type)), "new.parquet")
    analysis, expected = analyze(make_mixed_table(), predict="new.parquet"), [str(key or "") for key in keys]
    analysis.save("out.csv", "out.json")
    assert list(pd.read_csv("out.csv", dtype=str, keep_default_na=False)["id"]) == expected
    assert [str(cell or "") for cell in read_forecast_sheet(analysis)["id"]] == expected
    labels = [row["labels"] for row in json.loads(Path("out.json").read_text("utf-8"))["predictions"]]
    assert [label.get("id", key) for label, key in zip(labels, expected, strict=True)] == expected


def test_input_columns_named_like_outputs_get_a_suffix():
    new_rows = make_mixed_table(3).assign(**{"low": 1, "low (2)": 2, "row": 3})
    sheet = read_forecast_sheet(analyze(make_mixed_table(), predict=new_rows))
    assert (sheet["low (3)"], sheet["low (2)"], sheet["row (2)"]) == ([1] * 3, [2] * 3, [3] * 3)
    assert all(low < estimate for low, estimate in zip(sheet["low"], sheet["estimate"], strict=True))
