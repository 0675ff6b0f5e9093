"""Property tests on seeded random tables. OLSREPORT_TEST_SEEDS=2000 runs more seeds."""

import csv
import io
import json
import os
import random
import re

import numpy as np
import pandas as pd
import pytest
from helpers import SHOP_PATH, make_mixed_table, read_dataframe, write_file

from olsreport import InputError, analyze

SEEDS = range(int(os.environ.get("OLSREPORT_TEST_SEEDS", 40)))
LEVELS = ["north", "South, far", 'the "old" one', "two\nlines", "Zürich", "a;b|c"]


def format_number(value, style, decimal_comma):
    text = f"{abs(value):{',' if style in ('grouped', 'money', 'accounts') else ''}.2f}"
    text = text.translate(str.maketrans(",.", ".,")) if decimal_comma else text
    if style == "accounts":
        return f"({text})" if value < 0 else f"{text} "
    return "-" * (value < 0) + {"money": "€{}", "percent": "{}%", "unit": "{} kg"}.get(style, "{}").format(text)


@pytest.mark.parametrize("seed", SEEDS)
def test_table_round_trips_in_any_csv_dialect(seed, set_block_bytes):
    rng = random.Random(seed)
    row_count, decimal_comma = rng.randint(12, 90), rng.random() < 0.5
    styles = rng.choices(["plain", "plain", "grouped", "money", "accounts", "percent", "unit"], k=rng.randint(2, 4))
    table = {
        f"n{j}": [round(rng.gauss(0, 10 ** rng.randint(0, 5)), 2) for _ in range(row_count)] for j in range(len(styles))
    }
    table["n0"][rng.randrange(row_count)] = np.nan
    missing_token = rng.choice(["", "NA", "#N/A", "?"])
    raw_columns = [
        [format_number(value, style, decimal_comma) if value == value else missing_token for value in column]
        for style, column in zip(styles, table.values(), strict=True)
    ]
    text_column_index = rng.randint(0, len(raw_columns))
    raw_columns.insert(text_column_index, rng.choices(LEVELS, k=row_count))
    names = [*list(table)[:text_column_index], "place", *list(table)[text_column_index:]]
    table["place"] = [" ".join(level.split()) for level in raw_columns[text_column_index]]
    preamble = rng.choice([[], [["Quarterly figures"], []], [["Exported:", "5 January 2024"], []]])
    footer = rng.choice([[], [[], ["Source: our own books"]], [[""] * len(names)]])
    text = io.StringIO()
    quoting, line_ending = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(text, delimiter=rng.choice(",;\t|"), quoting=quoting, lineterminator="\r\n")
    writer.writerows([*preamble, names, *zip(*raw_columns, strict=True), *footer])
    path = write_file(
        text.getvalue().replace("\r\n", line_ending), encoding=rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    )
    expected = pd.DataFrame(table, index=range(len(preamble) + 2, len(preamble) + 2 + row_count))[names]
    for block_size in (1 << 20, 900, 100):
        set_block_bytes(block_size)
        pd.testing.assert_frame_equal(read_dataframe(path), expected, check_index_type=False, check_exact=True)


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 6)):
        offset = rng.randrange(len(data) + 1)
        replacement = rng.choice(
            [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"-", b"e9", b"Total", b"", rng.randbytes(3)]
        )
        data[offset : offset + rng.choice([0, 0, 1, 3, 40, 4000])] = replacement
    return bytes(data)


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_file_is_analyzed_or_raises_input_error(seed, set_block_bytes):
    rng = random.Random(seed)
    table = make_mixed_table(25).round(2).assign(date=pd.date_range("2024-01-10", periods=25))
    workbook, parquet = io.BytesIO(), io.BytesIO()
    table.to_excel(workbook, index=False)
    table.to_parquet(parquet)
    texts = [
        SHOP_PATH.read_bytes(),
        table.to_csv(sep=";", decimal=",").encode(),
        table.to_csv(index=False).encode("utf-16"),
    ]
    set_block_bytes(rng.choice([150, 1 << 20]))
    for original in [*texts, workbook.getvalue(), parquet.getvalue()]:
        try:
            assert analyze(write_file(mutate_bytes(original, rng))).cross_check.status == "agrees"
        except InputError as error:
            assert len(str(error)) > 12


def make_edge_case_table(rng):
    row_count, numpy_rng = rng.choice([3, 4, 6, 9, 14, 35, 120]), np.random.default_rng(rng.randrange(1000))
    column_generators = [
        lambda: numpy_rng.normal(size=row_count) * 10.0 ** rng.randint(-8, 8),
        lambda: numpy_rng.lognormal(0, 2, row_count),
        lambda: numpy_rng.normal(size=row_count) + 1e6,
        lambda: numpy_rng.integers(0, 2, row_count),
        lambda: numpy_rng.integers(1, 5, row_count),
        lambda: (np.arange(row_count) == 1) * 1.0,
        lambda: np.where(numpy_rng.random(row_count) < 0.2, np.nan, numpy_rng.normal(size=row_count)),
        lambda: numpy_rng.choice(["p", "q", "r", "s"], row_count, p=[0.6, 0.3, 0.07, 0.03]),
        lambda: np.arange(row_count) ** 2,
        lambda: np.arange(row_count) % 6,
        lambda: numpy_rng.normal(size=row_count).cumsum(),
    ]
    table = pd.DataFrame({name: rng.choice(column_generators)() for name in "abcd"[: rng.randint(2, 4)]})
    numbers = table.select_dtypes("number")
    signal = (numbers / numbers.std().replace(0, 1)).sum(axis=1)
    table["y"] = rng.choice([signal, signal**2, np.exp(signal - signal.mean()), 0]) + rng.choice(
        [0, 1e-6, 1, 1]
    ) * numpy_rng.normal(size=row_count)
    optional_columns = {
        "copy": table.a,
        "year": 2000 + np.arange(row_count) // rng.choice([1, 3, 6]),
        "w": numpy_rng.integers(0, 4, row_count),
    }
    return table.assign(**{name: column for name, column in optional_columns.items() if rng.random() < 0.3})


EDGE_CASE_OPTIONS = [
    {"no_intercept": True}, {"weights": "w"}, {"cluster": "b"}, {"se": "hac"}, {"se": "hc0"},
    {"categorical": "b"}, {"by": "b"}, {"features": "a"}, {"by": "a"}, {"compare": "y ~ 1"}, {"time": "b"},
    {"formula": "y ~ a * b"}, {"formula": "log(y) ~ ."}, {"formula": "y ~ a:b - 1"}, {"compare": "y ~ a"}, {}, {}, {},
]  # fmt: skip


@pytest.mark.parametrize(
    "seed", [*SEEDS, 4613, 8373, 8890, 18891]
)  # constant columns, perfect fit, near-perfect fit, no clusters
def test_edge_case_table_gives_valid_report_or_raises_input_error(seed):
    rng = random.Random(seed)
    table, options = make_edge_case_table(rng), rng.choice(EDGE_CASE_OPTIONS) | rng.choice(EDGE_CASE_OPTIONS)
    try:
        analysis = analyze(table, target="y", predict=table.head(3), **options)
    except InputError as error:
        assert len(str(error)) > 12
        return
    analysis.save("out.html", "out.json")
    with open("out.json", encoding="utf-8") as file, open("out.html", encoding="utf-8") as page:
        assert json.load(file) == analysis.to_dict()
        text = re.sub(r"<style>.*</style>|<[^>]*>", " ", page.read(), flags=re.DOTALL)
    assert analysis.cross_check.status == "agrees"
    assert not re.search(r"\b(nan|inf|None)\b|p = 0(\.000)?\b(?!\.)|(of|about|by) –", text)
