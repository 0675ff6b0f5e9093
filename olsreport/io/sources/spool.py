"""Spools a pipe to a temporary file, so that it can be read more than once."""

import os
import threading
from io import BufferedReader, RawIOBase
from typing import IO, Any

from olsreport.io import limits
from olsreport.io.store import create_temporary_file, write_all


class Spool:
    def __init__(self, pipe: IO[bytes]) -> None:
        self.file, self.lock = create_temporary_file(self), threading.Lock()
        while data := pipe.read(limits.BLOCK_BYTES):
            write_all(self.file, data)

    def open(self) -> IO[bytes]:
        return BufferedReader(_SpoolReader(self))


class _SpoolReader(RawIOBase):
    """A reader with an independent position in the shared spool file."""

    def __init__(self, spool: Spool) -> None:
        self.spool, self.position = spool, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with self.spool.lock:
            self.spool.file.seek(self.position)
            self.position = self.spool.file.seek(offset, whence)
        return self.position

    def readinto(self, buffer: Any) -> int:
        with self.spool.lock:
            self.spool.file.seek(self.position)
            data = self.spool.file.read(len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
