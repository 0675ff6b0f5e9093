"""Time other input formats, options and output formats, relative to a clean CSV of a million rows.

    python benchmarks/paths.py PEERS [--work DIRECTORY] [--runs 3] [--only TEXT]

PEERS is the directory that contains make_data.py. Prints a Markdown table of docs/performance.md.
"""

import statistics
import sys
import timeit

import numpy as np
import pandas as pd
from timing import OLSREPORT_COMMAND, SHOP_PATH, build_parser, ensure_table, measure_command

import olsreport

WORKBOOK_ROWS = 100_000
DATAFRAME_SCRIPT = (
    "import sys, olsreport, pandas; olsreport.analyze(pandas.read_parquet(sys.argv[1])).save(sys.argv[2])"
)


def get_variant_builders(table):
    rng, days = np.random.default_rng(0), np.arange(len(table)) // 1000
    return {
        "weights.csv": lambda: table.assign(w=rng.uniform(0.5, 2, len(table)).round(3)),
        "cluster.csv": lambda: table.assign(firm=rng.integers(5000, size=len(table))),
        "panel.csv": lambda: table.assign(date=np.datetime64("2020-01-01") + days, customer_id=table.index % 1000),
        "gaps.csv": lambda: table.mask(rng.random(table.shape) < 0.003),
        "quoted.csv": lambda: table.assign(
            region=rng.choice(["North, East", 'the "Old" Town', "West"], len(table)),
            note=[f"Order {n}, as agreed" for n in rng.permutation(len(table))],
        ),
        "dollars.csv": lambda: table.assign(
            **{column: (100 * table[column]).map("${:,.2f}".format) for column in ("x0", "x1", "y")}
        ),
    }


def make_inputs(directory, clean_path):
    if (directory / "tall.xlsx").exists():
        return
    table = pd.read_csv(clean_path)
    for name, build_variant in get_variant_builders(table).items():
        build_variant().to_csv(directory / name, index=False)
    euros = table.assign(
        **{column: table[column].map("{:.2f} €".format).str.replace(".", ",") for column in ("x0", "x1", "y")}
    )
    euros.to_csv(directory / "euros.csv", index=False, sep=";", decimal=",")
    table.to_parquet(directory / "tall.parquet")
    table.head(WORKBOOK_ROWS).to_excel(directory / "tall.xlsx", index=False, engine="xlsxwriter")


def build_commands(directory, clean_path):
    def build_command(name, *options, extension="html"):
        return [*OLSREPORT_COMMAND, directory / name, *options, "-o", directory / f"out.{extension}"]

    parquet = directory / "tall.parquet"
    return {
        "clean CSV": build_command(clean_path),
        "decimal commas, three columns in €": build_command("euros.csv"),
        "three columns in $ with thousands marks": build_command("dollars.csv"),
        "quoted text: a category and free text": build_command("quoted.csv"),
        "gaps in 6% of the rows": build_command("gaps.csv"),
        "a dated panel": build_command("panel.csv"),
        "Parquet": build_command(parquet),
        "a DataFrame, with its loading": [sys.executable, "-c", DATAFRAME_SCRIPT, parquet, directory / "out.html"],
        "a workbook of 100,000 rows": build_command("tall.xlsx"),
        "`--formula`": build_command(clean_path, "--formula", "y ~ . + x0:x1 + I(x2**2) - x4 + log(x4)"),
        "`--weights`": build_command("weights.csv", "--weights", "w"),
        "`--cluster`": build_command("cluster.csv", "--cluster", "firm"),
        "`--by`, three groups": build_command("quoted.csv", "--by", "region"),
        "`--compare`": build_command(clean_path, "--compare", "y ~ x0 + x1"),
        "`--predict`, a million new rows": build_command(clean_path, "--predict", clean_path),
        "the same, written as CSV": build_command(clean_path, "--predict", clean_path, extension="csv"),
        **{
            f"`-o report.{output_format}`": build_command(clean_path, extension=output_format)
            for output_format in ("md", "json", "eml", "pdf", "xlsx")
        },
        "`--help`": [*OLSREPORT_COMMAND, "--help"],
        "the shop, as `.pdf`": build_command(SHOP_PATH, extension="pdf"),
        "the shop, as `.eml`": build_command(SHOP_PATH, extension="eml"),
    }


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="time the paths whose names contain one of these")
    args = parser.parse_args()
    clean_path = ensure_table(args, "tall")
    make_inputs(args.work, clean_path)
    print("| Path | Time and memory | Times the clean CSV |\n|---|---:|---:|")
    baseline = None
    for name, command in build_commands(args.work, clean_path).items():
        if not baseline or any(text in name for text in args.only):
            measurement = measure_command(command, args.runs)
            baseline = baseline or measurement
            print(f"| {name} | {measurement} | {measurement.seconds / baseline.seconds:.2f} |", flush=True)
    small_table = pd.read_csv(clean_path, nrows=100).iloc[:, -6:]
    seconds = statistics.median(timeit.repeat(lambda: olsreport.analyze(small_table), number=1, repeat=50))
    print(f"\n`analyze` on a DataFrame of 100 rows and 6 columns, once imported: {1000 * seconds:.0f} ms")


if __name__ == "__main__":
    main()
