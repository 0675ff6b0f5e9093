"""Stores parsed blocks in memory up to `limits.MEMORY_BYTES`, and spills the rest to a temporary file."""

import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from olsreport.errors import InputError
from olsreport.io import limits

ALIGNMENT = 64


def create_temporary_file(owner: object) -> IO[bytes]:
    """Return an anonymous temporary file that is closed when `owner` is garbage-collected."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as its owner
    weakref.finalize(owner, file.close)
    return file


def write_all(file: IO[bytes], data: bytes | memoryview) -> None:
    view = memoryview(data)
    try:
        while view:
            view = view[file.write(view) :]
    except OSError as error:
        raise InputError(
            f"Cannot keep working data in {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, or set TMPDIR to a folder with about as much room as the data takes."
        ) from error


class Store:
    def __init__(self) -> None:
        self._total_bytes = 0
        self._file: IO[bytes] | None = None
        self._file_size = 0
        self._lock = threading.Lock()

    def put[Value](self, value: Value) -> Callable[[], Value]:
        """Store `value` and return a function that loads it. Thread-safe."""
        buffers: list[pickle.PickleBuffer] = []
        frame = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        views = [memoryview(frame), *(buffer.raw() for buffer in buffers)]
        with self._lock:
            self._total_bytes += sum(map(len, views))
            if self._total_bytes <= limits.MEMORY_BYTES:
                return lambda: value
            self._file = self._file or create_temporary_file(self)
            start = self._file_size + -self._file_size % mmap.ALLOCATIONGRANULARITY
            spans, end = [], 0
            for view in views:
                end += -end % ALIGNMENT
                self._file.seek(start + end)
                write_all(self._file, view)
                spans.append(slice(end, end + len(view)))
                end += len(view)
            end = max(span.stop for span in spans if span.stop > span.start)
            self._file_size = start + end
        return partial(self._fetch, start, end, spans)

    def _fetch(self, start: int, length: int, spans: list[slice]) -> Any:
        # Each block has its own mapping, released with the block, so that resident memory stays constant.
        assert self._file
        view = memoryview(mmap.mmap(self._file.fileno(), length, offset=start, access=mmap.ACCESS_READ))
        return pickle.loads(view[spans[0]], buffers=[view[span] for span in spans[1:]])
