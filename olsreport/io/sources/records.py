"""Splits delimited text into chunks of complete rows, and detects unclosed quotes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow.compute as pc

from olsreport.io import arrays, limits

UNCLOSED_QUOTE_MESSAGE = (
    'a quote (") opens a cell and is never closed, so the rows below it would be lost. '
    'Close the quote, or remove it; a quote inside a quoted cell is written twice ("")'
)
ROW_TOO_LONG_MESSAGE = (
    f"the row is longer than the limit of {limits.MAX_ROW_BYTES >> 20} MB. Check that the file is a table"
)
_QUOTED = '"[^"]*(?:""[^"]*)*'
_UNQUOTED = re.compile(r'([^"\r\n]*+)(?:\r\n?|\n|\Z)')


@dataclass(frozen=True)
class Chunk:
    data: bytes | memoryview
    has_quotes: bool = False
    error: tuple[int, str] | None = None


def _build_cell_pattern(separator: str) -> str:
    rest = rf'[^"{separator}\r\n][^{separator}\r\n]*'
    # Spreadsheets allow text after a closing quote. It is rejected after a multi-line cell, where it indicates an
    # unclosed quote that matched a later opening quote.
    return rf'(?:{_QUOTED}"|"[^"\r\n]*(?:""[^"\r\n]*)*"{rest}|{rest})?'


def _matches_pattern(data: bytes, pattern: str) -> bool:
    array = arrays.from_bytes(np.array([0, len(data)], np.int32), data).cast("binary")
    return pc.match_substring_regex(array, rf"\A{pattern}\z")[0].as_py()


def _scan_complete_rows(data: bytes, separator: str) -> tuple[int, int]:
    """Return the number of rows before the first with an unclosed quote, and their end offset."""
    cell = _build_cell_pattern(separator)
    row_pattern = re.compile(rf"{cell}(?:[{separator}]{cell})*(?:\r\n?|\n|\Z)".encode())
    position = row_count = 0
    while position < len(data) and (match := row_pattern.match(data, position)):
        position, row_count = match.end(), row_count + 1
    return row_count, position


def find_unclosed_quote(data: bytes, separator: str) -> tuple[int, str] | None:
    """Return the index of the first row with an unclosed quote and an error message, or None."""
    row_count, end = _scan_complete_rows(data, separator)
    return (row_count, UNCLOSED_QUOTE_MESSAGE) if end < len(data) else None


def split_rows(text: str, separator: str) -> Iterator[tuple[list[str], int]]:
    """Yield each row's cells and end offset. The csv module is avoided because its field size limit is process-wide."""
    cell = re.compile(rf' *(?:"([^"]*(?:""[^"]*)*)"?)?([^{separator}\r\n]*)(?:([{separator}])|\r\n?|\n|\Z)')
    position = 0
    while position < len(text):
        if line := _UNQUOTED.match(text, position):
            row, position = line[1].split(separator) if line[1] else [], line.end()
            yield [field.lstrip(" ") for field in row] if " " in line[1] else row, position
            continue
        row, has_next = [], True
        while has_next and (match := cell.match(text, position)):
            row.append((match[1] or "").replace('""', '"') + match[2])
            position, has_next = match.end(), bool(match[3])
        yield row, position


def split_chunks(pieces: Iterable[bytes], separator: str, width: int) -> Iterator[Chunk]:
    """Regroup `pieces` into chunks of complete rows. The chunk size grows with the chunk index and with `width`."""
    cells_pattern = rf"(?:{_build_cell_pattern(separator)}[{separator}\r\n])*"
    sizes = (
        min(max(chunk_index // 4, 1), limits.MAX_BLOCK_GROWTH) * limits.BLOCK_BYTES
        for chunk_index in count(width // 50)
    )
    pieces, data, is_exhausted = iter(pieces), b"", False
    target_size = base_size = next(sizes)
    while data or not is_exhausted:
        buffers, size = [data], len(data)
        while not is_exhausted and size <= target_size:
            piece = next(pieces, None)
            is_exhausted = piece is None
            buffers.append(piece or b"")
            size += len(buffers[-1])
        data = b"".join(buffers)
        is_last = is_exhausted and len(data) <= target_size
        end = len(data) if is_last else _find_line_end(data, target_size)
        has_quotes = data.find(b'"', 0, end) >= 0
        rows = data[:end] if has_quotes else b""
        if has_quotes and not _matches_pattern(rows, cells_pattern + _build_cell_pattern(separator)):
            end = 0 if is_last else _scan_complete_rows(rows, separator)[1]
        if end:
            yield Chunk(memoryview(data)[:end], has_quotes)
            data, target_size = data[end:], (base_size := next(sizes))
        elif (
            is_last
            or target_size > base_size + limits.MAX_ROW_BYTES
            or not _matches_pattern(rows, f"{cells_pattern}(?:{_QUOTED})?")
        ):
            if data:
                yield Chunk(b"", error=find_unclosed_quote(rows, separator) or (0, ROW_TOO_LONG_MESSAGE))
            return
        else:
            # A row is longer than the chunk, so grow the chunk geometrically.
            target_size = max(_find_end_of_quote_line(data, end), target_size + 1 + (target_size - base_size) // 2)


def _find_line_end(data: bytes, limit: int) -> int:
    end = max(data.rfind(b"\n", 0, limit), data.rfind(b"\r", max(limit - 65536, 0), limit)) + 1
    return end + (data[end - 1 : end + 1] == b"\r\n")


def _find_end_of_quote_line(data: bytes, start: int) -> int:
    match = re.compile(rb'"[^\r\n]*[\r\n]').search(data, start)
    return match.end() if match else len(data)
