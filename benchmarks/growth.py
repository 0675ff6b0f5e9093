"""How time and memory grow when a table has ten times the rows.

    python benchmarks/growth.py PEERS [--work DIRECTORY] [--runs 3] [--tables tall wide ...]

PEERS is the directory that contains make_data.py. The tables take 20 GB.
Prints a Markdown table of docs/performance.md.
"""

from timing import OLSREPORT_COMMAND, TABLE_ARGUMENTS, build_parser, ensure_table, measure_interleaved


def main():
    parser = build_parser(__doc__)
    parser.add_argument(
        "--tables", nargs="+", default=[name for name in TABLE_ARGUMENTS if name != "huge"], choices=TABLE_ARGUMENTS
    )
    args = parser.parse_args()
    print("| Table | As above | Ten times the rows | Times as long |\n|---|---:|---:|---:|")
    for name in args.tables:
        tables = {multiplier: ensure_table(args, name, multiplier) for multiplier in (1, 10)}
        commands = {
            multiplier: [*OLSREPORT_COMMAND, table, "-o", args.work / "report.html"]
            for multiplier, table in tables.items()
        }
        baseline, scaled = measure_interleaved(commands, args.runs).values()
        print(f"| {name} | {baseline} | {scaled} | {scaled.seconds / baseline.seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
