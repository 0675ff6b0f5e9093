"""Transcodes a text file to UTF-8."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import IO

lazy import chardet

from olsreport.errors import InputError

# With more candidates, chardet misidentifies common Western European files.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp932", "gb18030", "cp1251")
READ_BYTES = 1 << 20


def read_utf8_chunks(
    file: IO[bytes], encoding: str | None, source: str, on_detect: Callable[[str], None]
) -> Iterator[bytes]:
    """Yield `file` as UTF-8. Without `encoding`, detect it at the first non-ASCII chunk and call `on_detect`."""
    decoder = None
    try:
        while data := file.read(READ_BYTES):
            if not decoder and not encoding and _is_ascii_text(data):
                yield data
                continue
            if not decoder:
                data += file.readline(READ_BYTES)
                if not encoding:
                    on_detect(encoding := _detect_encoding(data, source))
                "".encode(encoding)  # raises LookupError for a codec that is not a text encoding
                decoder = codecs.getincrementaldecoder(encoding)()
            text = decoder.decode(data)
            if "\0" in text:
                raise _build_binary_data_error(source)
            yield text.removeprefix("\ufeff").encode()
        if decoder:
            decoder.decode(b"", final=True)
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not a known encoding. Try utf-8 or cp1252.") from error
    except UnicodeError as error:
        raise InputError(
            f"{source} is not {encoding} text throughout. Name its encoding with --encoding, or save it as CSV UTF-8."
        ) from error


def _is_ascii_text(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data


def _detect_encoding(data: bytes, source: str) -> str:
    # Sample each distinct non-ASCII word once: chardet identifies repeated £ signs among digits as Cyrillic.
    non_ascii_words = b" ".join(word for word in dict.fromkeys(re.findall(rb"[@-\xff]+", data)) if not word.isascii())
    sample = data if b"\0" in data else non_ascii_words
    encoding = chardet.detect(sample, include_encodings=ENCODINGS, compat_names=False)["encoding"]
    if not encoding:
        raise _build_binary_data_error(source)
    return encoding


def _build_binary_data_error(source: str) -> InputError:
    return InputError(
        f"{source} is not a table: it holds binary data. Save it as CSV, Excel or Parquet; "
        "if it is text, name its encoding with --encoding."
    )
