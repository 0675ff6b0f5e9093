"""Cell formats of survey, shop, bank and database exports, with a negative case for each detection rule."""

from math import nan

import numpy as np
import pandas as pd
import pytest
from helpers import make_normal_table, read_dataframe, write_file
from pytest import approx

from olsreport import InputError, analyze
from olsreport.io.reader import read_table
from olsreport.options import Options


def write_column(cells, name="x", separator=","):
    lines = [f'"{cell}"{separator}{n * n % 17}' + ".5" * (separator == ",") for n, cell in enumerate(cells)]
    return write_file(
        "\n".join([f"{name}{separator}y", *lines]).replace('"', "" if all(str(c).isdigit() for c in cells) else '"')
    )


def read_values(cells, name="x", separator=",", **options):
    return list(read_dataframe(write_column(cells, name, separator), **options)[name])


def read_column(cells, name="x", separator=",", **options):
    return read_table(write_column(cells, name, separator), Options(**options)).columns[0]


def make_scale(low, high, times=8):
    return [*range(low, high + 1)] * times


@pytest.mark.parametrize(
    ("answers", "codes"),
    [
        (make_scale(0, 10), [77, 88, 88, 99]),
        (make_scale(1, 5), [99]),
        (make_scale(1, 7), [97, 98, 98]),
        (make_scale(1, 5), [-9, -8, -1]),
        (make_scale(0, 10), [-9, -9, -8, -1]),
        (make_scale(1, 5), [-1] * 4),
        (make_scale(18, 90, 1), [-9, -9, -8]),
        (make_scale(1, 4), [8, 8, 9]),
        (make_scale(1, 2, 20), [7, 9, 9]),
        (make_scale(1, 7), [9] * 4),
        (make_scale(0, 60, 1), [997, 998, 999]),
        (make_scale(10, 30, 2), [2147483647]),
        (make_scale(10, 30, 2), [-2147483648, 65535, 9223372036854775807]),
    ],
)
@pytest.mark.parametrize("block_size", [100, 1 << 20])
def test_non_response_codes_are_missing(answers, codes, block_size, set_block_bytes):
    set_block_bytes(block_size)
    assert read_values(answers + codes) == approx(answers + [nan] * len(codes), nan_ok=True)
    assert read_column(answers + codes).value_range == (min(answers), max(answers))
    assert read_values(answers + codes, keep_codes=True) == approx(answers + codes)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("age", [*make_scale(18, 90, 1), 77, 88, 99, 99]),
        ("rating", make_scale(1, 10)),
        ("rating", [*make_scale(1, 7, 2), 9, 9]),
        ("children", [0] * 40 + [1] * 30 + [2] * 20 + [3] * 6 + [4, 5, 8, 9]),
        ("cores", [*make_scale(1, 4), 8, 8, 8]),
        ("mood", make_scale(-3, 3)),
        ("mood", [-2, -1, 1, 2] * 9),
        ("degrees", make_scale(-9, 20, 3)),
        ("quantity", [*make_scale(1, 5), -1, -1, -1]),
        ("price", [*make_scale(1, 9), 99, 99]),
        ("rent", [41503, 63786, 48194, 82117] * 5),
        ("income by zip", [41503, 63786, 48194, 82117] * 5),
        ("lines of code", [120, 300, 45] * 5),
        ("school", make_scale(8, 18)),
        ("shop", [12, 250, 0, 31, 87] * 4),
        ("population", [1_300_000_000 + 7_654_321 * n for n in range(20)]),
        ("turnover", [20_140_000 + 977 * n for n in range(20)]),
        ("rate", [round(1.1950 + n / 1e4, 4) for n in range(60)]),
        ("sales to date", [20_000 + 977 * n for n in range(20)]),
        ("time", [40_000 + 97 * n for n in range(20)]),
        ("national debt", [10**16 + n * 10**14 for n in range(20)]),
    ],
)
def test_quantities_are_not_treated_as_codes_or_dates(name, cells):
    assert read_values(cells, name) == cells


@pytest.mark.parametrize(
    ("cells", "expected", "unit"),
    [
        (["120.00 DR", "36.00 CR", "5 Dr", "0.00"], [-120, 36, -5, 0], ""),
        (["$12.50", "$40.00 CR", "$7.00"], [12.5, -40, 7], "$"),
        (["43.7 p", "12.5", "9.1 be", ": c", "8.5"], [43.7, 12.5, 9.1, nan, 8.5], ""),
        (["43.7*", "12.5", "9.1 (p)", "8.5"], [43.7, 12.5, 9.1, 8.5], ""),
        (["$1.5M", "$518.2K", "$900", "$2bn"], [1.5e6, 518200, 900, 2e9], "$"),
        (["1,5 Mio. €", "900 k€", "12,5 €"], [1.5e6, 9e5, 12.5], "€"),
        (["7.50 D", "1.25 C", "3.00 D"], [-7.5, 1.25, -3], ""),
        (["43.7p", "12.5", "9.1e", "8.5"], [43.7, 12.5, 9.1, 8.5], ""),
        (["$1.2b", "$900", "$5"], [1.2e9, 900, 5], "$"),
        (["1.2K", "662", "3.4M"], [1200, 662, 3.4e6], ""),
        (["5 m", "7.5 m", "12"], [5, 7.5, 12], "m"),
        (["293 K", "301 K", "288 K"], [293, 301, 288], "K"),
        (["₹5 Cr", "₹7.5 Cr"], [5, 7.5], "₹Cr"),
        (["1:04:30", "0:45:00", "52:30", ""], [1.075, 0.75, 0.875, nan], "hours"),
        (["36:30:00", "8:00:00", "1 day, 2:00:00"], [36.5, 8, 26], "hours"),
        (["1h 30m", "45m", "2h", "PT1H15M"], [1.5, 0.75, 2, 1.25], "hours"),
        (["4:30", "41:15", "12:00"], [4.5, 41.25, 12], "minutes"),
    ],
)
def test_suffixes_and_durations_are_parsed(cells, expected, unit):
    assert (read_values(cells), read_column(cells).unit) == (approx(expected, nan_ok=True), unit)


def test_pence_suffix_among_pounds_is_unit_conflict():
    assert "mixes units" in read_column(["£1.20", "85 p", "£2.10", "40 p", "£3.00", "£1.75", "£9"]).error_message


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("time", ["9:30:00", "14:05:10", "11:00:00"]),
        ("start", ["1:30:00", "2:05:10"]),
        ("seat", ["12C", "14D", "9C"]),
        ("stars", ["3*", "4*", "5*"]),
    ],
)
def test_times_of_day_seats_and_star_ratings_remain_text(name, cells):
    assert read_values(cells * 4, name) == cells * 4


def test_prediction_input_uses_training_formats():
    hours, money = np.arange(30) % 7 + 1, np.arange(30) % 4 + 1
    table = {"duration": [f"{n}:30:00" for n in hours], "deal": [f"${n}M" for n in money]}
    analysis = analyze(pd.DataFrame(table).assign(y=10 * hours + money + make_normal_table(30)[1] / 1000))
    assert analysis.predict({"duration": "90:00", "deal": "$2500K"}).estimate[0] == approx(12.5, abs=0.01)


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("cells", [["1,3", "2", "2,4,5"], ["1,3", "2,4", "1,4", "1", "3", "4"], ["1", "2", "3", "1;3"]])
def test_multiple_choice_lists_are_not_parsed_as_decimals(cells, separator):
    assert read_values(cells * 4, separator=separator) == cells * 4


@pytest.mark.parametrize("cells", [["1,5", "2", "2,5", "3,5", "4"], ["1,3", "1,7", "1,8", "2"], ["1,3", "2,2", "3,1"]])
def test_decimal_commas_are_not_parsed_as_choice_lists(cells):
    assert read_values(cells * 4, separator=";") == [float(cell.replace(",", ".")) for cell in cells * 4]


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("Postal Code", ["02134", "10001", "94110"]),
        ("store_id", [str(n) for n in range(101, 181)]),
        ("store_id", ["1", "2", "3", "4", "9"]),
        ("Branch code", ["17", "230", "4100"]),
        ("Store", [str(n) for n in range(1, 46)]),
        ("campaign", [str(23851234567890120 + n) for n in range(6)]),
    ],
)
def test_group_codes_are_categorical(name, codes):
    assert (read_column(codes * 6, name).kind, read_values(codes * 6, name)) == ("category", codes * 6)
    assert (
        read_column(codes * 6, name, keep_codes=True).kind == read_column(codes * 6, name, target=name).kind == "number"
    )


def test_postal_code_matches_with_or_without_leading_zero():
    table = make_normal_table(30, "a y")[0].assign(zip=["02134", "10001", "2134.0"] * 10)
    analysis = analyze(table)
    forecasts = analysis.predict({"zip": [2134, "02134"], "a": [0, 0]}).estimate
    assert (len(analysis.coefficients), forecasts[0]) == (3, forecasts[1])


@pytest.mark.parametrize(("name", "date_format"), [("date", "%d%m%Y"), ("week", "%G%V")])
def test_unsupported_numeric_dates_are_excluded(name, date_format):
    table = make_normal_table(40, "a y")[0].assign(
        **{name: pd.date_range("2023-01-02", periods=40, freq="W").strftime(date_format)}
    )
    assert list(analyze(table).coefficients.index)[1:] == ["a"]


def test_high_cardinality_codes_are_text_and_unique_codes_are_excluded(set_block_bytes):
    set_block_bytes(4000)
    codes = [str(n * 7 % 1201) for n in range(3603)]
    assert (read_column(codes, "customer_id").kind, read_values(codes, "customer_id")) == ("text", codes)
    table = make_normal_table(50, "a y")[0].assign(product_code=[n * 37 % 101 for n in range(50)])
    assert list(analyze(table).coefficients.index)[1:] == ["a"]


def test_long_ids_preserve_digits_in_any_block(set_block_bytes):
    set_block_bytes(200)
    ids = [*range(5, 25), *[2**60 + n for n in range(4)] * 10]
    frame = pd.DataFrame({"user_id": ids, "y": np.arange(60) % 7})
    frame.to_parquet("ids.parquet")
    for source in (write_column(ids, "user_id"), frame, "ids.parquet"):
        assert list(read_dataframe(source).user_id) == [*map(str, ids)]


DAYS = pd.date_range("2021-11-01", periods=14, freq="MS")


def read_dates(source):
    table = read_table(source, Options())
    assert table.columns[0].kind == "date"
    table, date_column = table.convert_dates_to_days(table.columns[0], None)
    return [
        date_column.format_value(day) if day == day else None
        for block in table.blocks.map(date_column.get_values)
        for day in block
    ]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("created_at", DAYS.as_unit("s").asi8 + 3600),
        ("posted", DAYS.as_unit("ms").asi8),
        ("timestamp", DAYS.as_unit("ns").asi8),
        *((name, (DAYS - pd.Timestamp("1899-12-30")).days) for name in ("Order Date", "day")),
        *(
            ("x", DAYS.strftime(date_format))
            for date_format in ("%Y%m%d", "%Y%m%dT000000", "%Y%m%d093000", "%Y%m", "%m.%Y", "%Y.%m")
        ),
        *(
            ("x", DAYS.strftime(date_format))
            for date_format in ("%Y-%m-%d 23:30:00 -0800", "%Y-%m-%dT00:30+09:00", "%F 22:00 EST")
        ),
    ],
)
def test_numeric_and_zoned_dates_are_parsed(name, cells):
    assert read_dates(write_column(list(cells), name)) == list(DAYS.strftime("%F"))


def test_zoned_timestamp_keeps_local_date():
    frame = pd.DataFrame({"when": DAYS.tz_localize("Asia/Tokyo"), "y": range(14)})
    frame.to_parquet("zoned.parquet")
    assert read_dates(frame) == read_dates("zoned.parquet") == list(DAYS.strftime("%F"))


def test_invalid_day_of_month_is_missing():
    assert read_dates(write_column(["2023-02-28", "2023-02-31", "2024-02-29", "2023-02-29"])) == [
        "2023-02-28",
        None,
        "2024-02-29",
        None,
    ]


def test_dotted_months_do_not_determine_decimal_mark():
    lines = [f"{day:%m.%Y};1.{250 + n};{n},5" for n, day in enumerate(DAYS)]
    assert list(read_dataframe(write_file("\n".join(["month;x;y", *lines]))).x) == list(range(1250, 1264))


@pytest.mark.parametrize(
    ("columns", "target", "guessed"),
    [
        ("Weekly_Sales Temperature Fuel_Price", "Weekly_Sales", True),
        ("TotalRevenue(USD) price units", "TotalRevenue(USD)", True),
        ("sales_tax last_year_sales orders", "orders", True),
        ("X Y moisture height", "height", True),
        ("rent latitude longitude", "rent", True),
        ("x y", "y", False),
        ("x y weight", "y", False),
        ("y x z", "y", False),
    ],
)
def test_default_target_is_inferred_from_names(columns, target, guessed):
    model = analyze(make_normal_table(30, columns)[0]).to_dict()["model"]
    assert (model["target"], model["target_guessed"]) == (target, guessed)


@pytest.mark.parametrize(("file", "name"), [("visits.csv", "visits"), ("data.csv", "sales")])
def test_empty_default_target_is_rejected(file, name):
    make_normal_table(30)[0].assign(**{name: nan}).to_csv(file, index=False)
    with pytest.raises(InputError, match=f"{name} looks like the column to explain, but it is empty.*--target"):
        analyze(file)
    assert analyze(file, target="c").to_dict()["data"]["rows_used"] == 30


@pytest.fixture
def rental_table():
    table, noise = make_normal_table(60, "a b")
    return table.assign(promo=table.b > 0, y=2 * table.a + 3 * (table.b > 0) + noise / 100).rename(
        columns={"a": "floor area"}
    )


@pytest.mark.parametrize(
    "term", ["I(promo == True)", "I(False != promo)", "I(promo == 1)", "I(promo == 'yes')", "I((b > 0) | (b > 9))"]
)
def test_formula_keeps_quoted_names_and_comparisons(rental_table, term):
    estimates = analyze(rental_table, formula=f'y ~ Q("floor area") + {term}').coefficients.estimate
    assert list(estimates) == approx([0, 2, 3], abs=0.01)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ b | promo", r"\| has no meaning"),
        ("y ~ b + (1 | promo)", r"\| has no meaning"),
        ("y ~ (b | promo)", r"\| has no meaning"),
        ("y | b ~ promo", r"\| has no meaning"),
        ("y ~ b + I(promo == 'maybe')", "no level “maybe”"),
        ("y ~ b + I('floor area')", "uses no column"),
    ],
)
def test_formula_that_would_drop_term_is_rejected(rental_table, formula, message):
    with pytest.raises(InputError, match=message):
        analyze(rental_table, formula=formula)
