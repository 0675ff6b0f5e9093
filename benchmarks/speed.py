"""End-to-end process time and peak memory, compared with peer tools.

    python benchmarks/speed.py PEERS [--work DIRECTORY] [--runs 3] [--tables shop tall ...] [--quick]

PEERS is the directory that contains make_data.py, baseline.py (pandas, statsmodels and pyplot) and fixest.R, which is
run if Rscript is on the PATH. Prints the first Markdown table of docs/performance.md.
"""

import shutil
import sys

from timing import OLSREPORT_COMMAND, SHOP_PATH, build_parser, ensure_table, measure_interleaved

# Each table's shape, the peer that its target refers to, and the target.
TABLES = {
    "shop": ("18 x 3", "script", 0.5),
    "tall": ("1M x 20", "script", 0.2),
    "huge": ("10M x 20", "fixest", 0.3),
    "wide": ("20k x 300", "script", 0.4),
    "categories": ("1M x 8, and 5, 12 and 200 levels", "script", 0.02),
    "customers": ("5M x 8, and 100,000 and 1,000 levels", "fixest", 0.5),
    "churn": ("3M x 20, yes or no", "fixest", 0.4),
    "curved": ("4M x 20, a curve and an interaction", "fixest", 0.5),
}


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    parser.add_argument("--quick", action="store_true", help="time olsreport alone")
    args = parser.parse_args()
    report_path = args.work / "report.html"
    print("| Table | olsreport | Script | R fread + fixest | Ratio | Target |\n|---|---:|---:|---:|---:|---:|")
    for name in args.tables:
        shape, peer, target = TABLES[name]
        table = ensure_table(args, name)
        commands = {"olsreport": [*OLSREPORT_COMMAND, table, "-o", report_path]}
        if not args.quick:
            if peer == "script":
                commands["script"] = [sys.executable, args.peers / "baseline.py", table, report_path]
            if shutil.which("Rscript"):
                commands["fixest"] = ["Rscript", args.peers / "fixest.R", table]
        measurements = measure_interleaved(commands, args.runs * (3 if table == SHOP_PATH else 1))
        ratio = (
            f"{measurements['olsreport'].seconds / measurements[peer].seconds:.3g} x {peer}"
            if peer in measurements
            else ""
        )
        cells = " | ".join(str(measurements.get(label, "")) for label in ("olsreport", "script", "fixest"))
        print(f"| {name}, {shape} | {cells} | {ratio} | {target} |", flush=True)


if __name__ == "__main__":
    main()
