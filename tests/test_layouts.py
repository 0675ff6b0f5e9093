"""Non-data rows in exported files, with a negative case for each detection rule."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from helpers import make_normal_table, read_dataframe, write_file

from olsreport import InputError, analyze

TABLE = (make_normal_table(30, "a b y")[0] * 10 + 50).round(1)
HEADER, *LINES = TABLE.to_csv(index=False).splitlines()
BODY, FIRST_ROWS, REMAINING_ROWS = ("\n".join(lines) + "\n" for lines in (LINES, LINES[:12], LINES[12:]))
CSV_TEXT = f"{HEADER}\n{BODY}"
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(3))
LAYOUTS = {
    "a second table": f"{CSV_TEXT}\nyear,staff,vans\n2021,12,3\n2022,14,3\n",
    "a second table with no blank row": f"{CSV_TEXT}year,staff,vans\n2021,12,3\n2022,14,3\n",
    "a titled narrow table": f"{CSV_TEXT},,\nStaff,,\nyear,staff,\n2021,12,\n2022,14,\n",
    "a longer and wider table": f"{CSV_TEXT}\nk,l,m,n,o\n" + "1,2,3,4,5\n" * 300,
    "a table of years": f"{CSV_TEXT}\nregion,2022,2023\nNorth,5,6\nSouth,7,9\n",
    "a leading summary table": f"quarter,orders\nQ1,5\nQ2,7\n\n{CSV_TEXT}",
    "a summary under the same header": f"{CSV_TEXT}\nSummary\n{HEADER}\n50,20,80\n",
    "labels and types": f"{HEADER}\nAge in years,Hours worked,Total spend\nnumeric,numeric,numeric\n{BODY}",
    "a commented header": "# " + CSV_TEXT.replace(",", " "),
    "a repeated header": f"{HEADER}\n{FIRST_ROWS}{HEADER}\n{REMAINING_ROWS}",
    "a second page": f"{HEADER}\n{FIRST_ROWS}\nPage two\n{HEADER}\n{REMAINING_ROWS}",
    "a blank row": f"{HEADER}\n{FIRST_ROWS}\n{REMAINING_ROWS}",
    "notes with commas": f"{CSV_TEXT}\nNotes:\n1. Wards 1, 2, 3\n2. A, b, c, d\nRevised: May 3, 2024, 14:05\n",
    "notes with no caption": f"{CSV_TEXT}\n1. The figures cover wards 1, 2, 3, 5\n* Counted in May, 2023, 2024\n",
    "questions and import ids": f"{HEADER}\nHow old are you?,Distance,Spend today\n{IMPORT_IDS}\n{BODY}",
    "questions": f"{HEADER}\nHow old are you?,How far?,What did you spend?\n{BODY}",
    "comments under the header": f"{HEADER}\n# in pounds, per day, net\n# checked\n{BODY}",
    "comments among the rows": f"{HEADER}\n{FIRST_ROWS}# the till broke, twice\n{REMAINING_ROWS}",
    "a total past the last column": f"# ----\n# Shop\n\n{HEADER}\n1500,50,1490,Grand total\n{BODY}",
    "aligned": TABLE.to_string(index=False),
    "aligned under a title and a rule": "Trial of 5 May\n\n"
    + TABLE.to_string(index=False).replace("\n", "\n--- --- ---\n", 1),
    "single spaces": CSV_TEXT.replace(",", " "),
}


@pytest.mark.parametrize("block_size", [150, 1 << 20])
@pytest.mark.parametrize("name", LAYOUTS)
def test_table_is_extracted_from_layout(name, block_size, set_block_bytes):
    set_block_bytes(block_size)
    assert read_dataframe(write_file(LAYOUTS[name])).to_dict("list") == TABLE.to_dict("list")


def test_header_row_option_selects_second_table():
    assert read_dataframe(write_file(LAYOUTS["a second table"]), header_row=33).to_dict("list")["staff"] == [12, 14]


@pytest.mark.parametrize("row", ["Sunday,closed", "Sunday,n/a", "Source,7"])
def test_data_row_after_blank_row_does_not_end_table(row):
    lines = [f"day {n},{n * n % 11}" for n in range(30)]
    assert len(read_dataframe(write_file("\n".join(["day,y", *lines[:15], "", row, *lines[15:]])))) == 31


def test_three_header_rows_are_joined():
    header = "North,,,South\nShop,,Web,Shop\nlow,high,low,low\n"
    table = read_dataframe(write_file(header + "".join(f"{line},{n % 7}\n" for n, line in enumerate(LINES))))
    assert list(table) == ["North Shop low", "North Shop high", "North Web low", "South Shop low"]


@pytest.mark.parametrize(("first", "rows"), [("Total,9000,50,8000", 30), ("Total,48,50,52", 31)])
def test_leading_total_is_excluded_only_if_it_exceeds_sum(first, rows):
    assert (
        len(
            read_dataframe(
                write_file("\n".join(["page,a,b,y", first, *(f"p{n},{line}" for n, line in enumerate(LINES))]))
            )
        )
        == rows
    )


def test_fixed_width_cells_may_contain_spaces_or_be_blank():
    table = TABLE.rename(columns={"a": "floor area"}).assign(city=["New York", "Rome", "San Jose"] * 10)
    table.loc[4, "b"] = np.nan
    actual = read_dataframe(write_file(table.to_string(index=False, na_rep="", col_space=12)))
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), table)


@pytest.mark.parametrize("cell", ["1 200", "1200 kg"])
def test_space_in_single_column_is_not_separator(cell):
    assert read_dataframe(write_file("net weight\n" + f"{cell}\n" * 5)).to_dict("list") == {"net weight": [1200] * 5}


@pytest.mark.parametrize("block_size", [150, 1 << 20])
@pytest.mark.parametrize("ids", [range(1000, 1030), [f"C-{n}" for n in range(30)], range(2**60, 2**60 + 30)])
def test_join_duplicates_are_removed(ids, block_size, set_block_bytes):
    set_block_bytes(block_size)
    joined = (
        TABLE.assign(customer_id=list(ids)).loc[np.repeat(range(30), [1, 3, 2] * 10)].sample(frac=1, random_state=0)
    )
    path = write_file(joined.to_csv(index=False))
    assert sorted(read_dataframe(path).y) == sorted(TABLE.y)
    assert len(read_dataframe(path, keep_totals=True)) == 60


def test_duplicate_rows_without_unique_id_are_kept():
    duplicated = pd.concat([TABLE, TABLE], ignore_index=True)
    assert len(read_dataframe(duplicated)) == len(read_dataframe(duplicated.assign(store_id=np.arange(60) % 6))) == 60


def make_order_lines():
    lines = TABLE.assign(order=np.repeat([f"#{n}" for n in range(15)], [1, 3, 2] * 5))
    number = lines.order.str[1:].astype(int)
    lines = lines.assign(channel=np.where(number % 2, "web", "shop"), shipping=number % 4 + 0.5)
    return lines[["order", "channel", "shipping", "a", "b", "y"]], lines.order.duplicated()


@pytest.mark.parametrize("block_size", [100, 1 << 20])
@pytest.mark.parametrize("blanked", [["channel", "shipping"], ["order", "channel", "shipping"]])
def test_order_fields_are_forward_filled(blanked, block_size, set_block_bytes):
    set_block_bytes(block_size)
    full, is_continuation = make_order_lines()
    sparse = full.assign(**{name: full[name].mask(is_continuation) for name in blanked})
    assert read_dataframe(write_file(sparse.to_csv(index=False))).to_dict("list") == full.to_dict("list")


def test_target_is_not_forward_filled():
    full, is_continuation = make_order_lines()
    sparse = full.assign(shipping=full.shipping.mask(is_continuation))
    assert read_dataframe(sparse, target="shipping").shipping.count() == 15
    assert read_dataframe(sparse.rename(columns={"shipping": "revenue"})).revenue.count() == 15


def test_scattered_missing_values_and_flags_are_not_forward_filled():
    full, _ = make_order_lines()
    with_missing = full.assign(shipping=full.shipping.mask(full.index % 5 == 2))
    assert read_dataframe(with_missing).shipping.count() == 24
    single_value = full.assign(shipping=[5.0] + [np.nan] * 29)
    assert read_dataframe(single_value).shipping.count() == 1
    flagged = TABLE.assign(promo=["yes", "", ""] * 10)[["promo", "a", "y"]]
    assert list(read_dataframe(flagged).promo) == ["yes", "(blank)", "(blank)"] * 10


def test_multiline_cells_may_span_chunk_boundaries(set_block_bytes, monkeypatch):
    set_block_bytes(2000)
    monkeypatch.setattr("olsreport.io.limits.MAX_ROW_BYTES", 3000)
    monkeypatch.setattr("olsreport.io.sources.decoding.READ_BYTES", 1000)
    payload = json.dumps({f"key {n}": [n, "x"] for n in range(12)}, indent=1)
    table = pd.concat([TABLE] * 10).assign(payload=payload)
    assert list(read_dataframe(write_file(table.to_csv(index=False))).y) == list(table.y)
    with pytest.raises(InputError, match="row 302: a quote"):
        analyze(write_file(table.to_csv(index=False) + '1,2,3,"open\n4,5,6,7\n'))


def test_long_cell_is_read_without_changing_csv_field_size_limit():
    before = csv.field_size_limit()
    table = TABLE.assign(text=["x, y" * 50_000, *["short"] * 29])
    assert list(read_dataframe(write_file(table.to_csv(index=False) + "\nSource: the till\n")).y) == list(TABLE.y)
    assert csv.field_size_limit() == before == 131_072
