"""Workbooks, Parquet, DataFrames, pipes, multiple files and input limits."""

import gzip
import hashlib
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from helpers import SHOP_PATH, get_finding, make_mixed_table, make_normal_table, read_dataframe, write_file
from pytest import approx

from olsreport import InputError, analyze


@pytest.fixture
def table():
    return make_mixed_table(40).round(3).assign(open=[True, False] * 20, day=pd.date_range("2024-01-01", periods=40))


def fit_estimates(source, **options):
    return list(analyze(source, **options).coefficients.estimate)


def test_all_formats_yield_same_estimates(table, set_block_bytes):
    table.to_csv("data.csv", index=False)
    write_file(gzip.compress(Path("data.csv").read_bytes()), "data.csv.gz")
    table.to_excel("data.xlsx", index=False, startrow=3, startcol=1)
    table.to_parquet("data.parquet")
    table.to_parquet("dataset", partition_cols=["shop"])
    table[:25].to_csv("one.csv", index=False)
    table[25:].iloc[:, ::-1].to_excel("two.xlsx", index=False)
    expected = fit_estimates(table)
    for block_size in (1 << 20, 300):
        set_block_bytes(block_size)
        for source in ("data.csv", "data.csv.gz", "data.xlsx", "data.parquet", "dataset", ["one.csv", "two.xlsx"]):
            assert sorted(fit_estimates(source)) == approx(sorted(expected), rel=1e-10), source
    assert analyze("data.csv").to_dict()["data"]["sha256"] == hashlib.sha256(Path("data.csv").read_bytes()).hexdigest()


def test_opendocument_matches_csv():
    def format_row(cells):
        cell_bodies = (
            f'office:value-type="float" office:value="{c}">'
            if c.isdigit()
            else f'office:value-type="string"><text:p>{c}</text:p>'
            for c in cells
        )
        return (
            "<table:table-row>"
            + "".join(f"<table:table-cell {cell_body}</table:table-cell>" for cell_body in cell_bodies)
            + "</table:table-row>"
        )

    rows = "".join(format_row(line.split(",")) for line in SHOP_PATH.read_text().splitlines())
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    table = f'<table:table table:name="Days">{rows}</table:table>'
    sheet = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
    with zipfile.ZipFile("sales.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:document-content {namespaces}>{sheet}</office:document-content>")
    assert fit_estimates("sales.ods") == fit_estimates(SHOP_PATH)


def test_workbook_with_cover_sheet_merged_cells_and_error_cell():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Figures")
    for line in [["Q1"], [], ["shop", "x", "y"], ["a", 1.125, 3], [None, "#DIV/0!", 4], ["b", 2, 9], [None, "7", 8]]:
        sheet.append(line)
    sheet.merge_cells("A4:A5")
    sheet.merge_cells("A6:A7")
    workbook.save("book.xlsx")
    actual = read_dataframe("book.xlsx")
    assert (list(actual.index), list(actual.shop)) == ([4, 5, 6, 7], list("aabb"))
    assert list(actual.x) == approx([1.125, float("nan"), 2, 7], nan_ok=True)
    with pytest.raises(InputError, match="Its sheets are “Sheet” and “Figures”"):
        analyze("book.xlsx", sheet="Totals")


def test_dataframe_keeps_categoricals_and_index_labels_rows(table):
    table = table.assign(
        grade=pd.Categorical([1, 1, 2, 2, 3, 3, 10, 10] * 5), count=pd.array([1, 5, None, 2, 8] * 8, "Int64")
    ).set_index("day")
    table.iloc[5, table.columns.get_loc("y")] = 99
    analysis = analyze(table)
    assert analysis.features.df["grade"] == 3
    assert "Row 7 (2024-01-06" in get_finding(analysis, "outlier")["message"]


def test_gzip_is_read_from_standard_input():
    command = [sys.executable, "-m", "olsreport", "-", "--cross-check", "off"]
    process = subprocess.run(command, input=gzip.compress(SHOP_PATH.read_bytes()), capture_output=True)
    assert b"93%" in process.stdout
    assert Path("stdin.report.html").exists()


def test_corrupt_and_mismatched_files_are_rejected(table):
    table.to_excel("good.xlsx", index=False)
    table.to_parquet("good.parquet")
    corrupt_files = {
        "corrupt": Path("good.xlsx").read_bytes()[:900],
        "password": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600),
        "corrupt Parquet": Path("good.parquet").read_bytes()[:-20],
        "unfinished gzip": gzip.compress(SHOP_PATH.read_bytes())[:-12],
    }
    for message, content in corrupt_files.items():
        with pytest.raises(InputError, match=message):
            analyze(write_file(content, "broken"))
    with pytest.raises(InputError, match="cannot be read as one table"):
        analyze([SHOP_PATH, "good.xlsx"])
    with pytest.raises(InputError, match="named twice"):
        analyze([SHOP_PATH, SHOP_PATH])


def make_too_many_columns():
    return write_file(",".join(["1"] * 200_000) + "\n" + ",".join(["2"] * 200_000)), "200,000 columns"


def make_oversized_cell():
    return write_file(SHOP_PATH.read_text() + "1,2,3," + "x" * 2_000_000 + "\n4,5,6,7\n"), "row 20: a cell is longer"


def make_oversized_row():
    return write_file(gzip.compress(b"x" * 100_000_000, 1), "data.gz"), "row is longer than the limit"


def make_too_many_levels():
    lines = (f"level {n % 1500},{n % 7},{n % 11}" for n in range(4000))
    return write_file("\n".join(["g,x,y", *lines])), "more than 1,000 different values", "--features", "g"


def make_oversized_sheet():
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save("far.xlsx")
    return "far.xlsx", "reaches to cell XFD1048576"


def make_oversized_archive():
    with (
        zipfile.ZipFile("tight.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as entry,
    ):
        for _ in range(65):
            entry.write(bytes(1 << 24))
    return "tight.xlsx", "unpacks to 1,040 MB"


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA is enforced only on Linux")
@pytest.mark.parametrize(
    "make",
    [
        make_too_many_columns,
        make_oversized_cell,
        make_oversized_row,
        make_too_many_levels,
        make_oversized_sheet,
        make_oversized_archive,
    ],
)
def test_oversized_input_is_rejected_within_memory_limit(make):
    path, message, *options = make()
    limited_script = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (700 << 20,) * 2); import olsreport.__main__"
    )
    process = subprocess.run([sys.executable, "-c", limited_script, path, *options], capture_output=True, text=True)
    assert (process.returncode, message in process.stderr) == (2, True), process.stderr


def test_short_summary_sheet_is_skipped(table):
    with pd.ExcelWriter("book.xlsx", engine="xlsxwriter") as workbook:
        table.describe().head(4).to_excel(workbook, sheet_name="Summary")
        table.to_excel(workbook, sheet_name="Data", index=False)
    assert analyze("book.xlsx").to_dict()["data"]["rows_used"] == len(table)


def test_dataframe_timedelta_period_and_sparse_columns_are_read():
    frame, noise = make_normal_table(60, "a")
    frame = frame.assign(lead=pd.to_timedelta(frame.index % 7, "D"), flag=pd.arrays.SparseArray(frame.index % 3 == 0))
    frame = frame.assign(y=48 * (frame.index % 7) + noise).set_axis(pd.period_range("2024", periods=60, freq="W"))
    analysis = analyze(frame)
    assert analysis.coefficients.estimate["lead"] == pytest.approx(2, rel=0.01)
    assert ("hours" in analysis.features.effect_to["lead"], analysis.to_dict()["model"]["time"]) == (True, ["index"])


def test_duplicate_file_names_are_qualified_by_directory(table):
    for year in ("2023", "2024"):
        Path("private", year).mkdir(parents=True)
        table.to_csv(f"private/{year}/a.csv", index=False)
    result = analyze(["private/2023/a.csv", "private/2024/a.csv"]).to_dict()
    assert (result["data"]["name"], result["command"]) == (
        "2023/a.csv and 2024/a.csv",
        "olsreport 2023/a.csv 2024/a.csv",
    )
