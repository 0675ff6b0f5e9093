"""Time each analysis option, input format and output format, by CLI and Python API, on a small and a large table.

    python benchmarks/features.py PEERS [--work DIRECTORY] [--runs 3] [--only TEXT]

PEERS is the directory that contains make_data.py. Prints a Markdown table of docs/performance.md.
"""

import bz2
import lzma
import statistics
import timeit
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pyreadstat
from timing import OLSREPORT_COMMAND, build_parser, measure_command

import olsreport

SIZES = {"small": (10, 50), "large": (1000, 1000)}  # stores and days
SLOW_FORMAT_ROWS = 100_000


def make_store_panel(store_count, day_count):
    """Return log-linear sales with store and weekend effects, one outlying store, a nonlinear term and an offer."""
    rng, row_count = np.random.default_rng(store_count), store_count * day_count
    day, store = np.divmod(np.arange(row_count), store_count)
    table = pd.DataFrame(
        {
            "date": np.datetime64("2022-01-03") + day,
            "store": np.char.add("S", store.astype(str)),
            "offer": rng.choice(["no", "yes"], row_count, p=[0.8, 0.2]),
            "display": rng.choice(["aisle", "door", "till", "window"], row_count),
            "price": rng.lognormal(2, 0.2, row_count).round(2),
            **{name: rng.gamma(9, 2, row_count).round(1) for name in ("warmth", "rain", "staff", "stock", "adverts")},
        }
    )
    log_baseline = (
        np.append(0.8, rng.normal(0, 0.1, store_count - 1))[store] + 0.2 * (day % 7 > 4) + rng.normal(0, 0.1, row_count)
    )
    feature_effects = 0.25 * (table.offer == "yes") - 1.2 * np.log(table.price) + 0.2 * np.tanh((table.warmth - 18) / 4)
    return table.assign(sales=np.exp(8 + log_baseline + feature_effects).round())


def write_zip(table, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", table.to_csv(index=False))


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "zip": write_zip,
    "csv.bz2": lambda table, path: path.write_bytes(bz2.compress(table.to_csv(index=False).encode())),
    "csv.xz": lambda table, path: path.write_bytes(lzma.compress(table.to_csv(index=False).encode(), preset=1)),
    "txt": lambda table, path: table.head(SLOW_FORMAT_ROWS).to_string(path, index=False),
    "json": lambda table, path: table.head(SLOW_FORMAT_ROWS).to_json(path, orient="records"),
    "jsonl": lambda table, path: table.head(SLOW_FORMAT_ROWS).to_json(path, orient="records", lines=True),
    "dta": lambda table, path: table.to_stata(path, write_index=False),
    "sav": lambda table, path: pyreadstat.write_sav(table, str(path)),
    "feather": lambda table, path: table.to_feather(path),
}
# Each feature's input, options and output.
FEATURES = {
    "The bare report, on rows with no date or store": ("rows.csv", {}, "html"),
    "`--what-if`": ("rows.csv", {"what_if": "price=+5%"}, "html"),
    "`--focus`": ("rows.csv", {"focus": "offer"}, "html"),
    "`.docx`": ("rows.csv", {}, "docx"),
    "Standouts and the latest period, on the panel": ("panel.csv", {}, "html"),
    "`--ahead 14`, on the panel": ("panel.csv", {"ahead": 14}, "html"),
    "zip": ("rows.zip", {}, "html"),
    "bzip2": ("rows.csv.bz2", {}, "html"),
    "xz": ("rows.csv.xz", {}, "html"),
    "Stata": ("rows.dta", {}, "html"),
    "SPSS": ("rows.sav", {}, "html"),
    "Feather": ("rows.feather", {}, "html"),
    "Aligned text, up to 100,000 rows": ("rows.txt", {}, "html"),
    "JSON, up to 100,000 rows": ("rows.json", {}, "html"),
    "JSON Lines, up to 100,000 rows": ("rows.jsonl", {}, "html"),
}


def make_inputs(directory, store_count, day_count):
    if (directory / "panel.csv").exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    table = make_store_panel(store_count, day_count)
    for extension, write in WRITERS.items():
        write(table.drop(columns=["date", "store"]), directory / f"rows.{extension}")
    table.to_csv(directory / "panel.csv", index=False)


def run_python_api(path, options, output):
    olsreport.analyze(path, **options).save(output)


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="time the features whose names contain one of these")
    args = parser.parse_args()
    for size, shape in SIZES.items():
        make_inputs(args.work / size, *shape)
    print("| Feature | Small: command | Python | Large: command | Python |\n|---|---:|---:|---:|---:|")
    for name, (source, options, extension) in FEATURES.items():
        if not any(text in name for text in args.only):
            continue
        cells, output = [], args.work / f"out.{extension}"
        for path in (args.work / size / source for size in SIZES):
            flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
            cells.append(str(measure_command([*OLSREPORT_COMMAND, path, *flags, "-o", output], args.runs)))
            durations = timeit.repeat(partial(run_python_api, path, options, output), number=1, repeat=1 + args.runs)
            cells.append(f"{statistics.median(durations[1:]):.2g} s")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
