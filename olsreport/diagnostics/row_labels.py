"""Label rows by their location in the input and, if a column identifies them, by its value."""

from collections.abc import Sequence
from typing import NamedTuple

from olsreport.io.table import Column
from olsreport.preprocessing.roles import ExclusionReason, Roles

MAX_LABELED_ROWS = 10


class RowLabel(NamedTuple):
    location: str
    label: str


def find_label_column(roles: Roles) -> Column | None:
    reasons = roles.exclusion_reasons
    excluded_columns = [column for column in roles.table.columns if column.index in reasons and column.kind != "empty"]
    candidates = [
        column for column in excluded_columns if column.is_label or reasons[column.index] is ExclusionReason.TEXT
    ]
    candidates += [
        column
        for column in excluded_columns
        if column.kind == "date" or (reasons[column.index] is ExclusionReason.ID and not column.profile.is_increasing)
    ]
    return candidates[0] if candidates else None


def get_row_labels(roles: Roles, rows: Sequence[int]) -> list[RowLabel]:
    """Return the labels of the first `MAX_LABELED_ROWS` of `rows`."""
    table, column = roles.table, find_label_column(roles)
    return [
        RowLabel(table.blocks.format_row_label(row), table.get_cell_text(column, row) if column else "")
        for row in rows[:MAX_LABELED_ROWS]
    ]
