import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

from olsreport import cli
from olsreport.io import limits

pytest.register_assert_rewrite("direction_rules")


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("OLSREPORT_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs the CLI in this process and returns its exit status, stdout and stderr."""

    def run_main(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_main


@pytest.fixture
def set_block_bytes(monkeypatch):
    """Return a function that sets the block size, so that a small table has many blocks and most spill to disk."""

    def set_limits(size):
        monkeypatch.setattr(limits, "BLOCK_BYTES", size)
        monkeypatch.setattr(limits, "MEMORY_BYTES", 2 * size)

    return set_limits
