"""Removes non-data rows, and reports them as findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from olsreport.errors import InputError
from olsreport.findings import MAX_LISTED_ROWS, Finding
from olsreport.formatting import capitalize_first, format_count, format_plural_count, select_plural, truncate_text
from olsreport.io.blocks import ROW_BITS, BlockSequence, get_row_number
from olsreport.io.layout import footer
from olsreport.io.layout.duplicates import find_duplicate_rows
from olsreport.io.layout.sections import find_non_table_rows
from olsreport.io.layout.totals import find_filler_rows, find_summary_rows
from olsreport.io.values.profile import Profile

_MESSAGES = {
    "footnote": "held notes below the table, not data.",
    "second table": "held another table, which was not read. --header-row picks a table by its header.",
    "repeated header": "held the header again, not data.",
    "empty": "held only zeros and blanks, and were left out.",
}


@dataclass
class RowFilter:
    rows: dict[str, list[int]] = field(default_factory=dict)
    """The IDs of the removed rows, by reason."""
    duplicate_key: str = ""
    """The name of the ID column that identifies the duplicate rows."""

    def filter_by_text(
        self, blocks: BlockSequence, ragged: Mapping[int, int], keep_totals: bool, is_prediction: bool
    ) -> BlockSequence:
        """Remove the non-data rows that can be detected before type inference."""
        blocks = self._remove_rows(blocks, find_non_table_rows(blocks, ragged))
        notes, totals = footer.find_footer_rows(blocks, ragged, keep_totals, is_prediction)
        blocks = self._remove_rows(blocks, {"footnote": notes, "total": totals})
        if remaining_ragged := set(ragged).difference(*self.rows.values()):
            raise _build_ragged_row_error(blocks, min(remaining_ragged), ragged[min(remaining_ragged)])
        return blocks

    def filter_by_values(
        self, blocks: BlockSequence, profiles: Sequence[Mapping[int, Profile]], nonempty_columns: Sequence[int]
    ) -> BlockSequence:
        """Remove the totals, filler rows and duplicates that are detected from the parsed numbers."""
        filler = find_filler_rows(blocks, profiles[0], nonempty_columns)
        summaries = set(find_summary_rows(blocks, profiles)).difference(filler)
        merged_profiles = {j: sum((part[j] for part in profiles), Profile()) for j in profiles[0]}
        duplicates, self.duplicate_key = find_duplicate_rows(blocks, merged_profiles)
        repeated = sorted(set(duplicates).difference(filler, summaries))
        return self._remove_rows(blocks, {"total": sorted(summaries), "empty": filler, "repeated": repeated})

    def _remove_rows(self, blocks: BlockSequence, rows_by_reason: Mapping[str, list[int]]) -> BlockSequence:
        self.rows |= {
            reason: sorted(self.rows.get(reason, []) + rows) for reason, rows in rows_by_reason.items() if rows
        }
        removed = [row for rows in rows_by_reason.values() for row in rows]
        return blocks.drop_rows(removed) if removed else blocks

    def build_findings(self, blocks: BlockSequence) -> list[Finding]:
        return [
            self._build_finding(reason, capitalize_first(blocks.format_row_labels(rows)), rows)
            for reason, rows in self.rows.items()
        ]

    def _build_finding(self, reason: str, location: str, rows: Sequence[int]) -> Finding:
        row_numbers = tuple(map(get_row_number, rows[:MAX_LISTED_ROWS]))
        if reason in _MESSAGES:
            return Finding("layout", "note", f"{location} {_MESSAGES[reason]}", rows=row_numbers)
        if reason == "total":
            verb = select_plural(len(rows), "is a total or summary and was", "are totals or summaries and were")
            headline = f"{location} {verb} left out."
            detail = "Counted as a case, a total makes every column look related. If this is real data, keep it:"
        else:
            verb = format_plural_count(len(rows), "row was left out as a copy", "rows were left out as copies")
            headline = f"{verb}: every row with the same {truncate_text(self.duplicate_key)} is the same throughout."
            detail = "A join repeats rows like this, and copies make results look surer. If each is a case, keep them:"
        return Finding("total-row", "note", headline, detail, (), row_numbers, {"keep_totals": True})


def _build_ragged_row_error(blocks: BlockSequence, row: int, cell_count: int) -> InputError:
    part = blocks.parts[row >> ROW_BITS]
    width = len(part.layout.names)
    cause = "A cell that holds the separator needs quotes" if cell_count > width else "A cell is missing"
    return InputError(
        f"In {part.name}, row {get_row_number(row)} has {format_count(cell_count, 'cell')} "
        f"where the table has {width}, so its values cannot be matched to columns. "
        f"{cause}: correct the row, or check --sep and --header-row."
    )
