"""Archives, JSON, Stata and SPSS files, Arrow, Parquet metadata and worksheet formatting."""

import json
import zipfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from helpers import make_mixed_table, read_dataframe, write_file
from pytest import approx

from olsreport import InputError, analyze, parallel
from olsreport.io.reader import read_table
from olsreport.options import Options

TABLE = make_mixed_table(40).round(3)
RECORDS = TABLE.to_dict("records")


def read_columns(source, **options):
    return read_dataframe(source, **options).to_dict("list")


def write_zip(files):
    with zipfile.ZipFile("data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return "data.zip"


WRITERS = {
    **{kind: lambda path: TABLE.to_csv(path, index=False) for kind in ("zip", "bz2", "xz")},
    **{
        f"{orient}.json": lambda path, orient=orient: TABLE.to_json(path, orient=orient)
        for orient in ("records", "columns", "index", "split")
    },
    "rows.json": lambda path: path.write_text(json.dumps([list(TABLE), *TABLE.to_numpy().tolist()])),
    "lists.json": lambda path: path.write_text(json.dumps(TABLE.to_dict("list"))),
    "wrapped.json": lambda path: path.write_text(json.dumps({"count": 40, "result": {"items": RECORDS}}, indent=2)),
    "jsonl.gz": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "dta": lambda path: TABLE.to_stata(path, write_index=False),
    "new.dta": lambda path: TABLE.to_stata(path, write_index=False, version=118),
    "sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "feather": TABLE.to_feather,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_all_containers_yield_same_values(kind):
    WRITERS[kind](Path(f"data.{kind}"))
    assert read_columns(f"data.{kind}") == TABLE.to_dict("list")


def test_zip_with_multiple_tables_requires_sheet_option():
    text = TABLE.to_csv(index=False)
    assert (
        len(read_dataframe(write_zip({"out/a.csv": text, "README.txt": "Hello", "__MACOSX/out/._a.csv": "\0"}))) == 40
    )
    path = write_zip({"train.csv": text, "test.parquet": TABLE[:9].to_parquet()})
    with pytest.raises(InputError, match=r"“train.csv” and “test.parquet”. --sheet"):
        read_dataframe(path)
    assert len(read_dataframe(path, sheet="test.parquet")) == 9


def test_json_preserves_nested_fields_long_ids_and_missing_values():
    rows = [{"user": {"id": 2**60 + n % 3, "age": 20 + n}, "y": n % 5} for n in range(12)] + [{"y": "n/a"}]
    actual = read_dataframe(write_file("\n".join(map(json.dumps, rows))))
    assert (actual["user.id"].nunique(), actual["user.age"].sum(), actual.y.count()) == (3, 306, 12)


@pytest.mark.parametrize("text", ['[["a", "y"], [1, 2], [3]]', '{"a": [1, 2], "y": [3]}', '[{"a": 1}, 2]'])
def test_non_tabular_json_is_rejected(text):
    with pytest.raises(InputError, match="holds no table"):
        read_dataframe(write_file(text))


def test_spss_value_labels_and_missing_ranges_are_applied():
    frame = pd.DataFrame({"home": [1.0, 2, 3, 9] * 3, "trust": [0.0, 4, 10, 55] * 3, "age": [0.0, *range(21, 32)]})
    labels = {"home": {1: "town", 2: "city", 3: "farm"}, "trust": {0: "None", 10: "Complete", 55: "Don't know"}}
    pyreadstat.write_sav(frame, "s.sav", variable_value_labels=labels, missing_ranges={"home": [9], "age": [0]})
    actual = read_dataframe("s.sav")
    assert (list(actual.home[:3]), actual.age.count()) == (["town", "city", "farm"], 11)
    assert list(actual.trust[:4]) == approx([0, 4, 10, np.nan], nan_ok=True)
    with pytest.raises(InputError, match=r"SPSS file .* cannot be read"):
        read_dataframe(write_file(Path("s.sav").read_bytes()[:200]))


def test_polars_and_arrow_tables_match_pandas(set_block_bytes):
    set_block_bytes(400)
    frame = pl.DataFrame(TABLE.to_dict("list"))
    for source in (frame, frame.with_columns(pl.col("shop").cast(pl.Categorical)), pa.table(TABLE)):
        assert read_columns(source) == TABLE.to_dict("list")
    assert list(analyze(frame).predict(frame[:3]).estimate) == approx(list(analyze(TABLE).predict(TABLE[:3]).estimate))


def test_structs_are_flattened_and_lists_and_long_text_are_skipped():
    rows = [
        {"place": {"a": r["a"], "tags": ["x"], "b": r["b"]}, "vector": [r["c"]] * 9, "essay": f"{r}" * 50, "y": r["y"]}
        for r in RECORDS
    ]
    pq.write_table(table := pa.Table.from_pylist(rows), "nested.parquet")
    for source in (table, "nested.parquet"):
        assert list(analyze(source).coefficients.estimate) == approx(
            list(analyze(TABLE[["a", "b", "y"]]).coefficients.estimate)
        )
        assert list(read_table(source, Options()).blocks.parts[0].skipped_columns) == [1, 3, 4]
        with pytest.raises(InputError, match="vector holds lists or long text"):
            analyze(source, features="vector")


def test_repeated_long_text_is_categorical():
    TABLE.assign(shop=TABLE.shop * 200).to_parquet("long.parquet")
    assert list(read_dataframe("long.parquet").shop) == list(TABLE.shop * 200)


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(1981, 2021, name="year"), pd.Index(np.arange(40) * 7 % 41, name="plot")]
)
def test_parquet_preserves_pandas_metadata(index, set_block_bytes):
    set_block_bytes(800)
    frame = TABLE.assign(
        grade=pd.Categorical([10, 2, 2, 5] * 10, ordered=True), month=pd.period_range("2020-01", periods=40, freq="M")
    ).set_axis(index)
    frame.to_parquet("frame.parquet")
    from_parquet, from_frame = (read_table(source, Options()).columns for source in ("frame.parquet", frame))
    assert [(c.name, c.kind, c.is_label, c.levels) for c in from_parquet] == [
        (c.name, c.kind, c.is_label, c.levels) for c in from_frame
    ]
    actual = read_dataframe("frame.parquet")
    assert (list(actual[index.name]), actual.month.iloc[1][:10]) == (list(index), "2020-02-01")


def test_predictions_preserve_parquet_int64_keys():
    keys = [2**62 + n for n in range(3)]
    TABLE[:3].assign(key=keys).to_parquet("new.parquet")
    analyze(TABLE, predict="new.parquet").save("out.csv")
    assert list(pd.read_csv("out.csv").key) == keys


def test_percent_format_is_applied_and_hidden_column_is_not_target():
    workbook = openpyxl.Workbook()
    workbook.active.append(["share", "points", "orders", "helper"])
    for n in range(12):
        workbook.active.append([n * n % 7 / 100 + 0.01125, n % 5, n * n % 11, n % 3 + 0.5])
        workbook.active.cell(n + 2, 1).number_format, workbook.active.cell(n + 2, 2).number_format = "0.0%", '0"%"'
    workbook.active.column_dimensions["D"].hidden = True
    workbook.save("book.xlsx")
    actual = read_dataframe("book.xlsx")
    assert (list(actual.share[:3]), list(actual.points[:3])) == ([1.125, 2.125, 5.125], [0, 1, 2])
    assert analyze("book.xlsx").to_dict()["model"]["target"] == "orders"


def test_opendocument_percent_cells_and_hidden_columns_are_detected():
    namespaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table"))
    cell = '<table:table-cell office:value-type="{}" office:value="{}"/>'.format
    rows = "".join(
        f"<table:table-row>{cell('percentage', n / 4)}{cell('float', n * n)}</table:table-row>" for n in (1, 2, 3)
    )
    columns = '<table:table-column/><table:table-column table:visibility="collapse"/>'
    sheet = f'<office:spreadsheet><table:table table:name="A">{columns}{rows}</table:table></office:spreadsheet>'
    content = f"<office:document-content {namespaces}><office:body>{sheet}</office:body></office:document-content>"
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    path = write_zip({"mimetype": kind, "META-INF/manifest.xml": "<manifest:manifest/>", "content.xml": content})
    assert list(read_dataframe(path)["column 1"]) == [25, 50, 75]
    assert [column.is_hidden for column in read_table(path, Options()).columns] == [False, True]


def test_overlapping_maps_restore_blas_thread_count(monkeypatch):
    """Some threadpoolctl versions handle overlapping limits themselves, so the test uses a minimal fake."""
    threads = [4]

    @contextmanager
    def limit(limits):
        before, threads[0] = threads[0], limits
        yield
        threads[0] = before

    monkeypatch.setattr(parallel, "_get_blas_controller", lambda: SimpleNamespace(limit=limit))
    first, second = (parallel.map_in_order(abs, range(20), "Testing") for _ in range(2))
    assert (next(first), next(second), threads) == (0, 0, [1])
    assert (list(first), list(second), threads) == ([*range(1, 20)], [*range(1, 20)], [4])
