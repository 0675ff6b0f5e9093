"""Runs statsmodels in a second process. Importing statsmodels takes as long as all the rest of a small report."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from olsreport.inference import reference

type ReferenceRequest = dict[str, Any]
type ReferenceRunner = Callable[[list[ReferenceRequest]], Callable[[], list[dict[str, Any]]]]
"""Takes the arguments of `fit_reference` for each fit, and returns a function that waits for the results."""


def run_in_process(requests: list[ReferenceRequest]) -> Callable[[], list[dict[str, Any]]]:
    results = [reference.fit_reference(**request) for request in requests]
    return lambda: results


@contextmanager
def start_reference_process() -> Iterator[ReferenceRunner]:
    """Yield a single-use runner in a new interpreter, which unlike fork or multiprocessing's spawn is always safe."""
    # -P keeps the script's directory off sys.path, where its modules would shadow the standard library's.
    command = [sys.executable, "-P", reference.__file__]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    stdin, stdout = process.stdin, process.stdout
    assert stdin and stdout

    def send_requests(requests: list[ReferenceRequest]) -> None:
        with suppress(OSError, ValueError), stdin:
            pickle.dump(requests, stdin, protocol=5)

    def submit_requests(requests: list[ReferenceRequest]) -> Callable[[], list[dict[str, Any]]]:
        threading.Thread(target=send_requests, args=(requests,), daemon=True).start()

        def await_results() -> list[dict[str, Any]]:
            try:
                return pickle.load(stdout)
            except EOFError, pickle.UnpicklingError:
                # The subprocess failed. Fitting in this process raises its error with a traceback.
                return [reference.fit_reference(**request) for request in requests]

        return await_results

    try:
        yield submit_requests
    finally:
        process.kill()
        process.wait()
        stdout.close()
        with suppress(OSError):
            stdin.close()
