"""The time that `analyze` takes on public tables, compared with an Explainable Boosting Machine's fit.

    python benchmarks/learner.py SUITE [--only NAME ...] [--quick]

SUITE is the directory that contains suite.json and each table's NAME.train.csv. Needs interpret-core. Both programs are
imported beforehand, get the same DataFrame, and run on one thread. Prints a Markdown table of docs/performance.md.
"""

import argparse
import json
import statistics
import timeit
from functools import partial
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from olsreport import analyze

RUN_COUNT = 5


def fit_ebm(table, target):
    from interpret.glassbox import ExplainableBoostingRegressor

    ExplainableBoostingRegressor(n_jobs=1).fit(table.drop(columns=target), table[target])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--quick", action="store_true", help="time olsreport alone")
    args, durations = parser.parse_args(), []
    if not args.quick:
        fit_ebm(pd.DataFrame({"x": range(20), "y": range(20)}), "y")
    print("| Table | `analyze` | EBM | EBM over `analyze` |\n|---|---:|---:|---:|")
    for entry in json.loads((args.suite / "suite.json").read_text("utf-8")):
        if entry["kind"] != "table" or (args.only and entry["name"] not in args.only):
            continue
        table, target = pd.read_csv(args.suite / f"{entry['name']}.train.csv"), entry["target"]
        with threadpool_limits(1):
            analyze_seconds = statistics.median(
                timeit.repeat(partial(analyze, table, target=target), number=1, repeat=RUN_COUNT)
            )
            ebm_seconds = float("nan") if args.quick else timeit.timeit(partial(fit_ebm, table, target), number=1)
        durations.append((analyze_seconds, ebm_seconds))
        shape = f"{len(table):,} x {table.shape[1] - 1}"
        ratio = ebm_seconds / analyze_seconds
        print(f"| {entry['name']}, {shape} | {analyze_seconds:.2f} s | {ebm_seconds:.1f} s | {ratio:.0f} |", flush=True)
    analyze_seconds, ebm_seconds = map(statistics.fmean, zip(*durations, strict=True))
    print(f"| mean | {analyze_seconds:.2f} s | {ebm_seconds:.1f} s | {ebm_seconds / analyze_seconds:.0f} |")


if __name__ == "__main__":
    main()
