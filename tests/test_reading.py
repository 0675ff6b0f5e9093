"""Delimited text: layouts, encodings, number formats, levels and dates."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED_DATA_DIRECTORY, SHOP_PATH, get_finding, read_dataframe, requires_shared_data, write_file
from pytest import approx

from olsreport import InputError, analyze
from olsreport.io import arrays
from olsreport.io.reader import read_table
from olsreport.io.values import dates
from olsreport.options import Options

HEADER, *LINES = SHOP_PATH.read_text().splitlines()
BODY = "\n".join(LINES) + "\n"
CSV_TEXT = f"{HEADER}\n{BODY}"
TOTALS = ",".join(map(str, pd.read_csv(SHOP_PATH).sum()))
LAYOUTS = {
    "tabs": (CSV_TEXT.replace(",", "\t"), 2),
    "pipes": (CSV_TEXT.replace(",", "|"), 2),
    "CR line endings": (CSV_TEXT.replace("\n", "\r"), 2),
    "sep line": ("sep=;\r\n" + CSV_TEXT.replace(",", ";"), 2),
    "padded": (CSV_TEXT.replace(",", " , "), 2),
    "space before quotes": ('"' + CSV_TEXT.strip().replace(",", '", "').replace("\n", '"\n"') + '"', 2),
    "titles": (f"Ice cream, by day\nExported:,2024-01-05\nRows,18\n\n{CSV_TEXT}", 6),
    "padded title": (f"Ice cream,,,\n,,,\n{CSV_TEXT}", 4),
    "comments": (f"# made by the till\n# version 2, final\n{CSV_TEXT}", 4),
    "units": (f"{HEADER}\n°C,cars,people,(£)\n{BODY}", 3),
    "groups above": (f"Weather,Street,,\n{CSV_TEXT}", 3),
    "trailing separator": (f"{HEADER}\n" + BODY.replace("\n", ",\n"), 2),
    "blank margins": ("\n," + CSV_TEXT.replace("\n", ",,\n,").rstrip(","), 3),
    "footnotes": (
        f"{CSV_TEXT}\nSource: the till, and the weather office, as of May, 2024, unaudited\n* provisional,,,\n",
        2,
    ),
    "row count": (f"{CSV_TEXT}\nRows:,18\n", 2),
    "unlabeled totals": (f"{CSV_TEXT}{TOTALS}\n", 2),
    "totals first": (f"{HEADER}\n{TOTALS}\n{BODY}", 3),
    "labeled summaries": (f"{CSV_TEXT}Total,,,821\nAverage,38,8,45.6\n", 2),
    "end-of-file character": (f"{CSV_TEXT}\x1a", 2),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_variants_parse_to_same_table(name):
    text, first_row = LAYOUTS[name]
    table = read_dataframe(write_file(text))
    assert table.to_numpy().tolist() == pd.read_csv(SHOP_PATH).to_numpy().tolist()
    assert (list(table), table.index[0]) == (HEADER.split(","), first_row)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("", ["column 1", "column 2", "column 3", "column 4"]),
        ("x,x,,x\n", ["x", "x (2)", "column 3", "x (3)"]),
        ("North,,South,\nlow,high,low,high\n", ["North low", "North high", "South low", "South high"]),
        ("2019,2020,2021,2022\n", ["2019", "2020", "2021", "2022"]),
        ("size,10,50,y\n", ["size", "10", "50", "y"]),
        ('"air\ntemperature",b,c,d\n', ["air temperature", "b", "c", "d"]),
    ],
)
def test_header_variants_yield_expected_names(header, names):
    table = read_dataframe(write_file(header + BODY))
    assert (list(table), len(table)) == (names, 18)


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("Größe,coût €,año,y", "cp1252"),
        ("気温,交通量,店員,売上", "cp932"),
        ("温度,客流量,店员,销售额", "gb18030"),
        ("температура,трафик,кассиры,продажи", "cp1251"),
        *(("é,b,c,d", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
    ],
)
def test_encoding_is_detected(header, encoding):
    assert list(read_dataframe(write_file(f"{header}\n{BODY}", encoding=encoding))) == header.split(",")


@pytest.mark.parametrize("header", ["x,y", "Units,Sales", "ID,AMT"])
@pytest.mark.parametrize("cell", ["£{}", '"£{},000"', "€{}", "{} €", "¥{}", "{}°C", "{} m²"])
def test_cp1252_with_only_symbols_matches_utf8(header, cell):
    text = header + "".join(f"\n{n * n % 7},{cell.format(n)}" for n in range(1, 40))
    expected = read_dataframe(write_file(text))
    assert expected.dtypes.iloc[1] == "float64"
    assert read_dataframe(write_file(text, encoding="cp1252")).equals(expected)


def read_column(cells, separator=";", **options):
    lines = [f'"{cell}"{separator}{n * n}' for n, cell in enumerate(cells)]
    return list(read_dataframe(write_file("\n".join([f"x{separator}y", *lines])), **options).x)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234,5", "2,25", "1.000"], [1234.5, 2.25, 1000]),
        (["1,234.5", "12,34,567", "1,000"], [1234.5, 1234567, 1000]),
        (["1\xa0234,5", "1'000", "0,250"], [1234.5, 1000, 0.25]),
        ([" $1,200.50 ", "$(30.00)", " $-   ", "-$4.00", "($5)"], [1200.5, -30, 0, -4, -5]),
        (["12,5 €", "−3 €", "7- "], [12.5, -3, -7]),
        (["8.5%", "-.5 %", "0"], [8.5, -0.5, 0]),
        (["3 kg", "4.5kg", "6 Kg", "7"], [3, 4.5, 6, 7]),
        (["５０ m²", "１２．５ m²", "3 m²"], [50, 12.5, 3]),
        (["1e3", "+2.5E-1", "'7"], [1000, 0.25, 7]),
        (["1", "#DIV/0!", "n/a", "?", "-", "***", "inf", "5", "8"], [1, *[np.nan] * 6, 5, 8]),
        (["1", "2", "about 3", "4", "9"], [1, 2, np.nan, 4, 9]),
        (["12", "-999", "15", "-999", "31"], [12, np.nan, 15, np.nan, 31]),
        (["-1", "0", "1", "-1", "1"], [-1, 0, 1, -1, 1]),
        (["499", "999", "250", "999", "799"], [499, 999, 250, 999, 799]),
        (["-200", "-150", "300", "-200", "80"], [-200, -150, 300, -200, 80]),
    ],
)
def test_number_formats_parse_to_expected_values(cells, expected):
    assert read_column(cells) == approx(expected, nan_ok=True)


def test_ambiguous_decimal_mark_is_inferred_from_file_or_rejected():
    assert list(read_dataframe(write_file("x;y\n1.250;0,5\n950;2,5\n")).x) == [1250, 950]
    assert read_column(["1.250", "950"], ",") == [1.25, 950]
    assert read_column(["1.250", "950"], decimal=",") == [1250, 950]
    with pytest.raises(InputError, match=r"column x, row 3: “1.250” is ambiguous.*--decimal"):
        analyze(write_file("x;y\n950;1\n1.250;5\n800;3\n700;4\n"))


def test_options_override_missing_value_and_total_detection():
    assert read_column(["12", "-999", "15", "-999", "31"], keep_codes=True) == [12, -999, 15, -999, 31]
    assert read_column(["12", "0", "15"], na="0") == approx([12, np.nan, 15], nan_ok=True)
    assert len(read_dataframe(write_file(f"{CSV_TEXT}{TOTALS}\n"), keep_totals=True)) == 19


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["North"] * 12 + [" north", "North.", "South", "NA"], ["North", "South"]),
        (["AA", "Aa", "aa"] * 3, ["AA", "Aa", "aa"]),
        (["EU", "NA", "None"] * 3, ["EU", "NA", "None"]),
        (["Yes", "yes", "N", "no", "no", "Yes"], ["Yes", "no"]),
        (["1", "2", "3", "4+"] * 5, ["1", "2", "3", "4+"]),
        (["1st", "2nd", "3rd"] * 3, ["1st", "2nd", "3rd"]),
        (["Zu\u0308rich", "Zürich", "Bern"], ["Bern", "Zürich"]),
    ],
)
def test_level_variants_are_merged(cells, expected):
    assert sorted({cell for cell in read_column(cells) if cell == cell}) == expected


def test_subtotals_are_excluded_but_company_named_total_is_kept():
    rows = [f"{shop},{n},{n * n + 3}" for shop in ("Esso", "Total") for n in (1, 2, 5, 9)]
    assert len(read_dataframe(write_file("\n".join(["brand,x,y", *rows])))) == 8
    grouped = [
        "shop,x,y",
        "a,1,4",
        "a,2,7",
        "a,4,9",
        "a Total,7,20",
        "b,3,1",
        "b,5,8",
        "b,6,2",
        "b Total,14,11",
        "Grand Total,21,31",
    ]
    assert get_finding(analyze(write_file("\n".join(grouped))), "total-row")["rows"] == [5, 9, 10]


@pytest.mark.parametrize(
    "cells",
    [
        ["2023-12-31", "2024/1/5 09:00", "2024-01-05T10:30:00+01:00"],
        ["31/12/2023", "5.1.2024", "02-02-24"],
        ["12/31/2023 11:00 AM", "12/31/2023 1:00 PM", "1/5/2024"],
        ["31-Dec-23", "Friday, January 5, 2024", "2nd February 2024"],
        ["Dec 2023", "2024-01", "2024年2月"],
        ["2023Q4", "Q1 2024", "2024-W20"],
        ["01/01/2024", "01/02/2024", "01/03/2024"],
    ],
)
def test_mixed_date_formats_sort_chronologically(cells):
    assert read_table({"when": cells, "y": [1, 5, 2]}, Options()).columns[0].kind == "date"
    assert (np.diff(dates.parse_timestamps(arrays.from_strings(cells), "when", None, order_only=True)) > 0).all()


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-01-05 12:00 pm", "2024-01-05T12:00"),
        ("1/25/2024 12:30:15 PM", "2024-01-25T12:30:15"),
        ("2024-01-05 12:00 am", "2024-01-05T00:00"),
        ("Jan 5, 2024 12:30AM", "2024-01-05T00:30"),
        ("2024-01-05 1:00 pm", "2024-01-05T13:00"),
        ("2024-01-05 12:00", "2024-01-05T12:00"),
        ("2024-01-05 24:00", "2024-01-06"),
        ("2024-01-05T23:59:59.250-08:00", "2024-01-05T23:59:59.250"),
        ("31/12/68", "2068-12-31"),
        ("31/12/69", "1969-12-31"),
        ("Mon 2nd Sept. 2024", "2024-09-02"),
        ("2024 March 7", "2024-03-07"),
        ("Oct'24", "2024-10"),
        ("2024Q3", "2024-07"),
        ("2020-W01", "2019-12-30"),
        ("2020-W53", "2020-12-28"),
        ("20240229T0930", "2024-02-29T09:30"),
        ("45296.5", "2024-01-05T12:00"),
        ("1704456000250", "2024-01-05T12:00:00.250"),
        *(
            (cell, None)
            for cell in ("2023-02-31", "29 Feb 1900", "31/2/23", "20230431", "2024-13", "2024Q5", "45/2024")
        ),
    ],
)
def test_date_strings_parse_to_expected_timestamps(cell, expected):
    seconds = np.datetime64(expected, "ms").astype(int) / 1000 if expected else np.nan
    np.testing.assert_array_equal(dates.parse_timestamps(arrays.from_strings([cell]), "when", None, False), [seconds])


@pytest.mark.parametrize(("text", "hours"), [("12:00 am", 0), ("12:30 PM", 12.5), ("1:00pm", 13), ("12:00", 12)])
def test_time_of_day_converts_12_hour_clock(text, hours):
    assert dates.parse_time_of_day(text) == hours * 3600


def test_ambiguous_date_order_is_rejected():
    table = pd.read_csv(SHOP_PATH).assign(date=[f"{n % 6 + 1}/{n // 6 + 1}/2024" for n in range(18)])
    with pytest.raises(InputError, match="--date-order"):
        analyze(table)
    assert analyze(table, date_order="dmy").to_dict()["model"]["time"] == ["date"]


@pytest.mark.parametrize("block_size", [64, 1 << 20])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV_TEXT.replace("20,40,12", '20,"40,12'), r"row 8: a quote"),
        (CSV_TEXT.replace("20,40,12", '20,"40,12').replace("19,8,8", '19,"8,8'), r"row 8: a quote"),
        (CSV_TEXT.replace("20,40,12,60", "20,40,12"), "row 8 has 3 cells where the table has 4"),
        ("Title\n\n" + CSV_TEXT.replace("20,40,12", "20,4,0,12"), "row 10 has 5 cells"),
        (CSV_TEXT + "20,4", "row 20 has 2 cells"),
        ("x,y\n1 kg,2\n2 kg,5\n500 g,3\n700 g,1\n3 kg,9\n", r"row 4: “500 g” .* mixes units"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not a table"),
        ("<!DOCTYPE html>\n<html><table>", "HTML"),
        ('[{"a": 1, "b": 2},\n{"a": 3 "b": 4}]', "line 2: the JSON is broken"),
        ("Dear all\nsee you on Monday\nbring cake\n", "only one column"),
    ],
)
def test_invalid_input_error_names_row_or_cause(content, message, block_size, set_block_bytes):
    set_block_bytes(block_size)
    with pytest.raises(InputError, match=message):
        analyze(write_file(content))


@pytest.mark.parametrize("cells", [["2,5"], ["north"], ["7 kg"], ["1.250"], ["4+"] * 60, ["many words"] * 400])
def test_irregular_cells_parse_identically_in_first_and_last_block(cells, set_block_bytes):
    set_block_bytes(256)
    regular = [f"{n % 4};{n * 3 % 17}.5" for n in range(300)]
    irregular = [f"{cell};1.5" for cell in cells]
    first, last = (
        read_dataframe(write_file("\n".join(["x;y", *lines]))) for lines in (irregular + regular, regular + irregular)
    )
    reordered = pd.concat([first[len(irregular) :], first[: len(irregular)]])
    pd.testing.assert_frame_equal(reordered.reset_index(drop=True), last.reset_index(drop=True))


@requires_shared_data
def test_csv_spectrum_files_match_expected_json():
    for path in (SHARED_DATA_DIRECTORY / "csv-spec" / "csvs").iterdir():
        table = read_table(path, Options())
        [block] = [stored.load() for stored in table.blocks.stored_blocks]
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text("utf-8"))
        assert len(block.row_ids) == len(expected)
        for position, row in enumerate(expected):
            numbers_unpadded = {name: cell.lstrip("0") for name, cell in row.items()}
            assert {
                column.name: block.get_cell_text(column.index, position).lstrip("0") for column in table.columns
            } == numbers_unpadded


@pytest.mark.parametrize(
    "cell",
    [
        '=""1234.5""',
        "R 1,234.50",
        "AED 1,234.50",
        "Rp1.234,5",
        "\\1,234.5",
        "$1234.5/mo",
        "1234.5 sq. ft.",
        "1234.5 l/100km",
    ],
)
def test_currency_and_unit_formats_are_parsed(cell):
    assert read_column([cell] * 3) == [1234.5] * 3


def test_zero_cents_dash_is_not_minus_sign():
    assert read_column(["1.200,-", "950,-", "12,50"]) == [1200, 950, 12.5]


@pytest.mark.parametrize("word", ["TBD", "x", "closed", "#¡VALOR!", "#N/B", ":"])
def test_repeated_placeholder_in_numeric_column_is_missing(word):
    values = read_column([*range(2, 12), *range(2, 12), *[word] * 4])
    assert values == pytest.approx([*range(2, 12), *range(2, 12), *[np.nan] * 4], nan_ok=True)


def test_few_values_with_mixed_units_are_categorical():
    assert read_column(["256GB", "512GB", "1TB"] * 4) == ["256GB", "512GB", "1TB"] * 4


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("a,b,c,y\nTBD,TBD,NA,\n", "a,b,c,y"),
        ("Sales report, North, all shops, weekly\na,b,c,y\n", "a,b,c,y"),
        ("a,b,c,y\ndegC,kPa,L/min,%\n", "a,b,c,y"),
        ("2024,2023,2021,2020\n", "2024,2023,2021,2020"),
        ("Jan-24,Feb-24,Mar-24,Apr-24\n", "Jan-24,Feb-24,Mar-24,Apr-24"),
    ],
)
def test_ambiguous_headers_are_detected(header, names):
    table = read_dataframe(write_file(header + BODY))
    assert (",".join(table), len(table.dropna())) == (names, 18)


@pytest.mark.parametrize("trailer", ["Record count,18", "(18 rows)"])
def test_trailing_row_count_is_excluded(trailer):
    assert len(read_dataframe(write_file(f"a,b,c,y\n{BODY.strip()}\n{trailer}\n"))) == 18


def test_dash_beyond_last_column_is_ragged_row():
    with pytest.raises(InputError, match="row 2 has 5 cells"):
        read_dataframe(write_file(f"a,b,c,y\n1,5,2,3,-\n{BODY}"))
