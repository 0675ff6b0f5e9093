"""Maps a function over blocks on a thread pool, in order and in bounded memory."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice

import numpy as np
from threadpoolctl import ThreadpoolController

# Each thread holds a few copies of a block, so more threads would cost more memory than they save time.
THREAD_COUNT = min(os.cpu_count() or 1, 4)

progress_callback: ContextVar[Callable[[str, int, int | None], None] | None] = ContextVar(
    "progress_callback", default=None
)
"""Receives the stage name, the completed block count and the expected block count."""

_get_blas_controller = cache(ThreadpoolController)
_blas_limit_lock = threading.Lock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread.

    The limit is process-wide, so only the first caller sets and restores it. A concurrent caller would record 1 as the
    original thread count, and could restore that last.
    """
    with ExitStack() as stack:
        if _blas_limit_lock.acquire(blocking=False):
            stack.callback(_blas_limit_lock.release)
            stack.enter_context(_get_blas_controller().limit(limits=1))
        yield


@contextmanager
def enable_blas_threads() -> Iterator[None]:
    """Raise the BLAS thread count, which `cli.run` sets to 1 at startup."""
    with _get_blas_controller().limit(limits=THREAD_COUNT):
        yield


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], stage: str, total: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, so that sums of the results do not depend on the thread count.

    `stage` and `total`, the expected item count, are passed to the progress callback.
    """
    items = iter(items)
    first_items = list(islice(items, 2))
    if len(first_items) < 2:
        yield from map(function, first_items)
        return
    report_progress, error_state = progress_callback.get(), np.geterr()

    def call_with_error_state(item: Item) -> Result:
        with np.errstate(**error_state):
            return function(item)

    with limit_blas_threads(), ThreadPoolExecutor(THREAD_COUNT) as executor:
        results = executor.map(call_with_error_state, chain(first_items, items), buffersize=THREAD_COUNT + 1)
        for completed_count, result in enumerate(results, 1):
            if report_progress:
                report_progress(stage, completed_count, total)
            yield result
