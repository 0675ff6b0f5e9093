"""Parses durations such as 1:04:30 or 1h 30m, and distinguishes them from times of day."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from olsreport.io import arrays, name_patterns
from olsreport.io.blocks import BlockSequence, ColumnData
from olsreport.io.values.text import TextColumn

HOURS, MINUTES = "hours", "minutes"
EARLIEST_HOUR = 7  # a time-of-day column rarely has all its values before this hour
MAX_INVALID_FRACTION = 0.1
_COLON_PATTERN = (
    r"(?:(?P<days>[0-9]+) days?,? )?(?:(?P<hours>[0-9]+):)?(?P<minutes>[0-9]+):(?P<seconds>[0-5][0-9](?:\.[0-9]+)?)"
)
_UNIT_PATTERN = (
    r"(?:pt)?(?:(?P<days>[0-9]+) ?d(?:ays?)? ?)?(?:(?P<hours>[0-9]+) ?h(?:rs?|ours?)? ?)?"
    r"(?:(?P<minutes>[0-9]+) ?m(?:ins?|inutes?)? ?)?(?:(?P<seconds>[0-9]+) ?s(?:ecs?|econds?)?)?"
)
_UNIT_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_DURATION_CANDIDATE = re.compile(
    rf"\s*(?:{_COLON_PATTERN}|pt[0-9].*|[0-9]+ ?[dhm][a-z]* ?[0-9]+ ?[hms].*)\s*", re.IGNORECASE
)
_HOURS_NAME = re.compile(r"hours|hrs|worked|overtime|sleep|flight|shift|h+:mm(?!:)", re.IGNORECASE)
SAMPLE_SIZE = 20


def _parse_fields(text: TextColumn) -> np.ndarray:
    """Return days, hours, minutes and seconds per distinct cell, with shape (4, cells) and NaN for absent fields."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(text.dictionary))
    fields = np.full((len(_UNIT_SECONDS), len(cells)), np.nan)
    for pattern in (_COLON_PATTERN, _UNIT_PATTERN):
        matches = pc.extract_regex(cells, f"^{pattern}$")
        for row, name in zip(fields, _UNIT_SECONDS, strict=True):
            present = np.flatnonzero(np.diff(arrays.to_bytes(matches.field(name))[0]))
            row[present] = arrays.to_floats(arrays.take(matches.field(name), present))
    return fields


def infer_duration_unit(blocks: BlockSequence, index: int, name: str, non_missing_count: int) -> str | None:
    """Return HOURS or MINUTES if column `index` contains durations, else None."""
    first_block_cells = blocks.stored_blocks[0].load().columns[index]
    if not isinstance(first_block_cells, TextColumn) or not any(
        map(_DURATION_CANDIDATE.fullmatch, first_block_cells.dictionary[:SAMPLE_SIZE].to_pylist())
    ):
        return None
    texts = [cells for cells in blocks.map(lambda block: block.columns[index]) if isinstance(cells, TextColumn)]
    fields = np.hstack([_parse_fields(text)[:, text.codes] for text in texts])
    fields = fields[:, ~np.isnan(fields).all(axis=0)]
    if fields.shape[1] < (1 - MAX_INVALID_FRACTION) * non_missing_count:
        return None
    has_hours = not np.isnan(fields[:2]).all()
    has_duration_syntax = not np.isnan(fields[0]).all() or not all(text.match_pattern(":").any() for text in texts)
    if not (has_duration_syntax or name_patterns.is_duration(name) or _rules_out_time_of_day(fields, has_hours, name)):
        return None
    return HOURS if has_hours or _HOURS_NAME.search(name) else MINUTES


def _rules_out_time_of_day(fields: Sequence[np.ndarray] | np.ndarray, has_hours: bool, name: str) -> bool:
    """Return whether `fields` cannot be times of day. Logs may start at 0:00:00, and timetables may exceed 24:00."""
    leading = fields[1 if has_hours else 2]
    if name_patterns.is_time_of_day(name) or np.nansum(fields, axis=0)[0] == 0:
        return False
    return bool(np.isnan(leading).any() or leading.max() > 24 or (has_hours and leading.max() < EARLIEST_HOUR))


def parse_durations(cells: ColumnData, name: str, unit: str) -> np.ndarray:
    """Return `cells` in `unit`. 4:25 is minutes and seconds, unless `name` refers to hours."""
    assert isinstance(cells, TextColumn)
    fields = _parse_fields(cells)
    seconds = np.where(np.isnan(fields).all(axis=0), np.nan, [*_UNIT_SECONDS.values()] @ np.nan_to_num(fields))
    is_hours_minutes = np.isnan(fields[1])[cells.codes] & cells.match_pattern(":") & bool(_HOURS_NAME.search(name))
    return seconds[cells.codes] * np.where(is_hours_minutes, 60, 1) / _UNIT_SECONDS[unit]
