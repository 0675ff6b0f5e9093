"""Detects multiple-choice answers, in which 1,3 is a list and not a decimal number."""

import re
from collections import Counter

_LIST = re.compile(r"\s*[0-9]{1,2}(?:(?:[,;|] ?| )[0-9]{1,2})*\s*")
_DECIMAL = re.compile(r"\s*[0-9]+,[0-9]+\s*")
MIN_PAIRS = 3


def is_multiple_choice(value_counts: Counter[str], decimal_mark: str | None) -> bool:
    """Return whether the non-missing cells in `value_counts` are lists of choices.

    `decimal_mark` is the mark implied by the other columns.
    """
    if not all(map(_LIST.fullmatch, value_counts)):
        return False
    items = {cell: re.findall("[0-9]+", cell) for cell in value_counts}
    lists = {cell: tuple(map(int, tokens)) for cell, tokens in items.items() if len(tokens) > 1}
    if sum(value_counts[cell] for cell in lists if not _DECIMAL.fullmatch(cell)) > 1:
        return True
    is_zero_padded = any(len(item) > 1 and item.startswith("0") for tokens in items.values() for item in tokens)
    pairs = list(lists.values())
    # A list does not repeat a choice, and a constant last item suggests a fraction such as ,5.
    if is_zero_padded or any(pair[-1] in (0, pair[0]) for pair in pairs) or len({pair[-1] for pair in pairs}) < 2:
        return False
    single_choices = [int(tokens[0]) for tokens in items.values() if len(tokens) == 1]
    are_valid_choices = all(pair[0] < pair[-1] <= max(single_choices, default=0) + 1 for pair in pairs)
    return decimal_mark == "." or (are_valid_choices and len(pairs) >= MIN_PAIRS)
