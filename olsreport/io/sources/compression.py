"""Opens gzip, bzip2, xz and zip files."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from olsreport.errors import InputError
from olsreport.formatting import join_list, quote_text

type Opener = Callable[[], Any]
_STREAM_FORMATS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
}
_WORKBOOK_PARTS = {"[Content_Types].xml", "content.xml"}
_DECOMPRESSION_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    NotImplementedError,
    UnicodeError,
)
_NOT_DATA = re.compile(r"(?:.*/)?(?:__MACOSX/.*|\..*|read_?me.*|licen[cs]e.*)|.*(?:/|\.(?:pdf|md|html?|docx?))", re.I)


def open_compressed(open_file: Opener, magic: bytes, name: str, member: str | None) -> tuple[Opener, str] | None:
    """Return an opener for the decompressed data and its zip member name (or ""), or None if it is not compressed."""
    for kind, (pattern, open_stream) in _STREAM_FORMATS.items():
        if re.match(pattern, magic):
            return _wrap_opener(open_file, open_stream, name, kind), ""
    if not magic.startswith(b"PK\x03\x04"):
        return None
    with _wrap_opener(open_file, zipfile.ZipFile, name, "workbook or zip")() as archive:
        entries = archive.infolist()
    if any(entry.filename in _WORKBOOK_PARTS or entry.filename.startswith("xl/") for entry in entries):
        return None
    entry = _select_member([entry for entry in entries if not _NOT_DATA.fullmatch(entry.filename)], name, member)
    if entry.flag_bits & 1:
        raise InputError(f"{name} is protected by a password. Unzip it, and name the file inside.")
    return _wrap_opener(open_file, lambda file: zipfile.ZipFile(file).open(entry), name, "zip"), entry.filename


def _select_member(entries: list[zipfile.ZipInfo], name: str, member: str | None) -> zipfile.ZipInfo:
    matches = [entry for entry in entries if member in (entry.filename, PurePosixPath(entry.filename).name)]
    if len(candidates := matches or entries) != 1:
        member_list = join_list((quote_text(entry.filename) for entry in entries), 20) or "no table"
        raise InputError(f"{name} holds {member_list}. --sheet names the file to read.")
    return candidates[0]


def _wrap_opener(open_file: Opener, decompress: Callable[[IO[bytes]], Any], name: str, kind: str) -> Opener:
    @contextmanager
    def open_decompressed() -> Iterator[Any]:
        with open_file() as compressed:
            try:
                with decompress(compressed) as file:
                    yield file
            except _DECOMPRESSION_ERRORS as error:
                raise InputError(
                    f"{name} is a corrupt or unfinished {kind} file. Copy or download it again."
                ) from error

    return open_decompressed
