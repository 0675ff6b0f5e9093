"""Number suffixes that are not units: multipliers, debit or credit markers, and footnote flags."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from olsreport.io.values.cells import CellFormat

_MULTIPLIERS = {
    word: size
    for size, spellings in (
        (1e3, "k thousand tsd 千"),
        (1e4, "万"),
        (1e5, "lakh lakhs lac"),
        (1e6, "m mm mn mil mio million"),
        (1e7, "cr crore"),
        (1e8, "億 亿"),
        (1e9, "b bn mrd billion"),
        (1e12, "t tn trillion"),
    )
    for word in spellings.split()
}
_AMBIGUOUS_MULTIPLIERS = frozenset(["K", "m", "M", "mm", "MM", "b", "B", "t", "T", "mil", "CR", "Cr", "cr"])
_FLAG = re.compile(r" [bcdefnprsuzEPRF]| [bdep][bdepsu]{1,2}| ?(?:\*+|[†‡]|\(\w\)|\[\w\])")
MIN_UNSUFFIXED_FRACTION = 0.3  # below this, a single letter is the column's unit


class SuffixRules(NamedTuple):
    factors: Mapping[CellFormat, float]
    """The multiplier of each format whose suffix was recognized."""
    note: str = ""

    def get_unit(self, cell_format: CellFormat) -> str | None:
        return (
            cell_format.unit.removesuffix(cell_format.suffix.strip())
            if cell_format.unit and cell_format in self.factors
            else cell_format.unit
        )


def infer_suffix_rules(format_counts: Counter[CellFormat], parsed_count: int) -> SuffixRules:
    """Infer the meaning of a column's suffixes. `parsed_count` counts the numbers that were not read as text."""
    suffixed = [cell_format for cell_format in format_counts if cell_format.suffix]
    unsuffixed_count = parsed_count + sum(
        n for cell_format, n in format_counts.items() if cell_format.kind == "number" and not cell_format.suffix
    )
    unsuffixed_fraction = unsuffixed_count / max(
        unsuffixed_count + sum(format_counts[cell_format] for cell_format in suffixed), 1
    )
    rules = (
        _infer_debit_credit(suffixed, unsuffixed_fraction)
        or _infer_flags(suffixed, unsuffixed_fraction, format_counts)
        or _infer_multipliers(suffixed)
    )
    return rules or SuffixRules({})


def _strip_suffix(cell_format: CellFormat) -> str:
    return cell_format.suffix.strip(" .")


def _infer_debit_credit(suffixed: list[CellFormat], unsuffixed_fraction: float) -> SuffixRules | None:
    """Recognize DR and CR. If only credits are marked, they are negative. Cr on every cell may mean crore."""
    markers = {
        cell_format: _strip_suffix(cell_format).upper()
        for cell_format in suffixed
        if _strip_suffix(cell_format).upper() in ("DR", "CR", "DB")
    }
    # Single letters count only if both occur and the numbers have decimals, which excludes seats such as 12C.
    if set(map(_strip_suffix, suffixed)) in ({"D", "C"}, {"S", "H"}) and all(
        cell_format.decimal_mark for cell_format in suffixed
    ):
        markers = {cell_format: _strip_suffix(cell_format) for cell_format in suffixed}
    debits = set(markers.values()) - {"CR", "C", "H"}
    if not markers or not (debits or unsuffixed_fraction > MIN_UNSUFFIXED_FRACTION):
        return None
    negative_marker = min(debits, default="CR")
    factors = {
        cell_format: -1.0 if marker == negative_marker and not cell_format.negative else 1.0
        for cell_format, marker in markers.items()
    }
    return SuffixRules(factors, f"amounts marked {negative_marker} were read as negative")


def _infer_flags(
    suffixed: list[CellFormat], unsuffixed_fraction: float, format_counts: Counter[CellFormat]
) -> SuffixRules | None:
    """Recognize flags for provisional or estimated values, unless the units differ, as in £1.20 and 85 p."""
    # 12b is a house number; 12.5b is a flagged value
    has_decimals = any(cell_format.decimal_mark for cell_format in suffixed)

    def is_flag(cell_format: CellFormat) -> bool:
        return bool(_FLAG.fullmatch(cell_format.suffix)) or (
            has_decimals and cell_format.suffix in ("b", "e", "p", "r")
        )

    if not suffixed or not all(map(is_flag, suffixed)) or _infer_multipliers(suffixed):
        return None
    letters = sorted({_strip_suffix(cell_format) for cell_format in suffixed})
    rules = SuffixRules(
        dict.fromkeys(suffixed, 1.0), f"the flags after numbers ({', '.join(letters)}) were passed over"
    )
    has_single_unit = (
        len({rules.get_unit(cell_format) for cell_format in format_counts if cell_format.kind == "number"} - {None})
        == 1
    )
    return (
        rules
        if has_single_unit
        and (unsuffixed_fraction > MIN_UNSUFFIXED_FRACTION or (unsuffixed_fraction and len(letters) > 1))
        else None
    )


def _infer_multipliers(suffixed: list[CellFormat]) -> SuffixRules | None:
    """Recognize multipliers: $5m, or 5m together with 900k, but not the units in 5 m and 293 K."""
    factors = {
        cell_format: _MULTIPLIERS[word]
        for cell_format in suffixed
        if (word := _strip_suffix(cell_format).casefold()) in _MULTIPLIERS
    }

    def is_unambiguous(cell_format: CellFormat) -> bool:
        has_currency = cell_format.unit != cell_format.suffix.strip()
        return (
            (has_currency and _strip_suffix(cell_format).casefold() != "cr")
            or cell_format.suffix in ("K", "M")
            or _strip_suffix(cell_format) not in _AMBIGUOUS_MULTIPLIERS
        )

    has_k_and_m = {"K", "M"} <= set(map(_strip_suffix, factors))
    return SuffixRules(factors) if has_k_and_m or any(map(is_unambiguous, factors)) else None
