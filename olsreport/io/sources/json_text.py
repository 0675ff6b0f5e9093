"""Reads JSON and JSON Lines."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any

import pandas as pd

from olsreport.errors import InputError
from olsreport.io import limits
from olsreport.io.layout.rows import has_values
from olsreport.io.sources.decoding import read_utf8_chunks
from olsreport.io.sources.part import Part
from olsreport.io.sources.typed import open_frame
from olsreport.options import Options

_WHITESPACE = re.compile(r"\s*")


def open_json(open_file: Callable[[], IO[bytes]], name: str, options: Options) -> Part:
    data = bytearray()
    with open_file() as file:
        for piece in read_utf8_chunks(file, options.encoding, name, lambda _: None):
            data += piece
            if len(data) > limits.MAX_JSON_BYTES:
                limit = limits.MAX_JSON_BYTES >> 20
                raise InputError(f"{name} is past the limit of {limit:,} MB for JSON. Save it as CSV or Parquet.")
    try:
        values = _decode_values(data.decode())
        frame = _build_frame(values[0] if len(values) == 1 else values)
    except json.JSONDecodeError as error:
        raise InputError(
            f"In {name}, line {error.lineno}: the JSON is broken ({error.msg}). Export it again."
        ) from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"{name} is JSON, but holds no table. It should be a list of records, or have one record on each line."
        ) from error
    return replace(open_frame(frame), name=name, description="JSON")


def _decode_values(text: str) -> list[Any]:
    """Decode the concatenated JSON values in `text`. Integers stay strings, so that long IDs are not cast to float."""
    decoder, values, position = json.JSONDecoder(parse_int=str), [], 0
    while (match := _WHITESPACE.match(text, position)) and match.end() < len(text):
        value, position = decoder.raw_decode(text, match.end())
        values.append(value)
    return values


def _build_frame(value: Any) -> pd.DataFrame:
    if isinstance(value, list):
        if all(isinstance(row, list) for row in value) and value:
            is_headerless = has_values([*map(str, value[0])])
            return (
                _build_frame_from_rows(value, [f"column {j + 1}" for j in range(len(value[0]))])
                if is_headerless
                else _build_frame_from_rows(value[1:], value[0])
            )
        if not all(isinstance(row, dict) for row in value):
            raise ValueError("not records")
        return pd.json_normalize(value)
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return _build_frame_from_rows(value["data"], value["columns"])
    if records := _find_records(value):
        return _build_frame(records)
    if not any(isinstance(cell, list | dict) for cell in value.values()):
        return _build_frame([value])
    frame = pd.DataFrame(value)
    # If there are more outer keys than inner keys, the outer keys are row labels.
    is_row_oriented = all(isinstance(cell, dict) for cell in value.values()) and frame.shape[1] > len(frame)
    return (frame.T if is_row_oriented else frame).reset_index(drop=True)


def _build_frame_from_rows(rows: list[Any], header: list[Any]) -> pd.DataFrame:
    if any(isinstance(row, list) and len(row) != len(header) for row in rows):
        raise ValueError("rows of several lengths")
    return pd.DataFrame(rows, columns=header)


def _find_records(value: Any) -> list[Any]:
    """Return the longest list of records nested in `value`, as in the envelope of an API response."""
    if isinstance(value, dict):
        return max(map(_find_records, value.values()), key=len, default=[])
    return value if isinstance(value, list) and all(isinstance(row, dict) for row in value) else []
