"""Phrases that the messages of several checks share."""

from collections.abc import Sequence

from olsreport.diagnostics.identities import LinearIdentity
from olsreport.diagnostics.row_labels import RowLabel
from olsreport.formatting import format_linear_combination, join_list, mark_name, select_plural, truncate_text
from olsreport.markup import Text
from olsreport.results.formatter import format_verdict

MAX_NAMED_ROWS = 3
MAX_EQUATION_LENGTH = 100


def select_pronoun(count: int) -> str:
    return select_plural(count, "it", "them")


def format_verdict_changes(changes: Sequence[tuple[str, str, str]]) -> Text:
    """Format (column name, old verdict, new verdict) triples as a list."""
    return join_list(
        (t"{mark_name(name)} from {format_verdict(old)} to {format_verdict(new)}" for name, old, new in changes), 3
    )


def format_labeled_rows(names: Sequence[RowLabel], total: int) -> str:
    labels = (name.location + (f" ({truncate_text(name.label, 30)})" if name.label else "") for name in names)
    return join_list(labels, MAX_NAMED_ROWS, total)


def format_identity(identity: LinearIdentity | None) -> str:
    """Return `identity` as an equation, or an empty string if it is None or exceeds `MAX_EQUATION_LENGTH`."""
    text = f"{truncate_text(identity.lhs)} = {format_linear_combination(identity.terms)}" if identity else ""
    return text if len(text) <= MAX_EQUATION_LENGTH else ""
