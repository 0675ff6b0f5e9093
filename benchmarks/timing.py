"""Generate benchmark tables, and measure a command's time and peak memory. Memory is read from /proc: Linux only."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

OLSREPORT_COMMAND = [str(Path(sys.executable).with_name("olsreport"))]
SHOP_PATH = Path(__file__).resolve().parents[1] / "examples" / "sales.csv"
TABLE_ARGUMENTS = {
    "tall": "1000000 20",
    "huge": "10000000 20",
    "wide": "20000 300",
    "categories": "1000000 8 5 12 200",
    "customers": "5000000 8 100000 1000",
    "churn": "3000000 20 yes-no",
    "curved": "4000000 20 curved",
}
SINGLE_RUN_MIN_SECONDS = 60  # a command at least this slow is timed once


class Measurement(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.3g} s, {self.megabytes:,.0f} MB"


def build_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "olsreport-benchmarks"))
    parser.add_argument("--runs", type=int, default=3)
    return parser


def ensure_table(args, name, row_multiplier=1):
    """Return the path of table `name`, generating it if absent with `row_multiplier` times its default row count."""
    path = args.work.resolve() / (f"{name}.csv" if row_multiplier == 1 else f"{name}-{row_multiplier}.csv")
    path.parent.mkdir(exist_ok=True)
    if name in TABLE_ARGUMENTS and not path.exists():
        row_count, *other_arguments = TABLE_ARGUMENTS[name].split()
        subprocess.run(
            [sys.executable, args.peers / "make_data.py", path, str(row_multiplier * int(row_count)), *other_arguments],
            check=True,
        )
    return path if name in TABLE_ARGUMENTS else SHOP_PATH


def _read_resident_kilobytes(pid):
    with suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") // 1024 + sum(map(_read_resident_kilobytes, children))
    return 0


def _run_command(command, track_memory):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start_time, peak_kilobytes = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        while track_memory and process.poll() is None:
            peak_kilobytes = max(peak_kilobytes, _read_resident_kilobytes(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{command} ended with status {process.returncode}")
    return Measurement(time.perf_counter() - start_time, peak_kilobytes / 1024)


def measure_interleaved(commands, run_count):
    """Return each command's median time over `run_count` runs, interleaved because machine speed drifts.

    A warm-up run of each command fills the caches, and measures the peak memory of the process and its children.
    """
    warmup = {label: _run_command(command, track_memory=True) for label, command in commands.items()}
    durations_by_label = {label: [] for label in commands if warmup[label].seconds < SINGLE_RUN_MIN_SECONDS}
    for _ in range(run_count):
        for label, durations in durations_by_label.items():
            durations.append(_run_command(commands[label], track_memory=False).seconds)
    return {
        label: Measurement(
            statistics.median(durations_by_label.get(label) or [measurement.seconds]), measurement.megabytes
        )
        for label, measurement in warmup.items()
    }


def measure_command(command, run_count):
    return measure_interleaved({"": command}, run_count)[""]
