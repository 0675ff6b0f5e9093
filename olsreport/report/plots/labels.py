"""Fonts for the user's text, and its truncation to a width."""

import unicodedata
from functools import cache

from matplotlib import font_manager

from olsreport.formatting import truncate_text
from olsreport.report.plots.style import FONT_SIZE

CJK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "PingFang SC", "Yu Gothic", "Microsoft YaHei",
             "Malgun Gothic", "Arial Unicode MS", "Droid Sans Fallback")  # fmt: skip
MIN_LABEL_LENGTH, MAX_LABEL_LENGTH = 6, 80


@cache
def find_font_families() -> list[str]:
    """Return matplotlib's bundled font family, followed by the installed `CJK_FONTS`."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(family for family in CJK_FONTS if family in installed)]


def has_all_glyphs(text: str) -> bool:
    families = [] if text.isascii() else find_font_families()
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in families]
    return all(char.isascii() or any(font.get_char_index(ord(char)) for font in fonts) for char in text)


def estimate_text_width(text: str) -> float:
    """Return an upper estimate of the width of `text` in points. It cannot be measured: the viewer selects the font."""
    wide_count = sum(unicodedata.east_asian_width(char) in "WF" or char in "MWmw@%…" for char in text)
    narrow_count = sum(char in " ijl.,:;'|!()" for char in text)
    return FONT_SIZE * (0.62 * len(text) + 0.38 * wide_count - 0.28 * narrow_count + 0.08 * sum(map(str.isupper, text)))


def truncate_to_width(text: str, max_width: float) -> str:
    lengths = range(min(len(text), MAX_LABEL_LENGTH), MIN_LABEL_LENGTH, -1)
    candidates = (truncate_text(text, length) for length in lengths)
    return next((c for c in candidates if estimate_text_width(c) <= max_width), truncate_text(text, MIN_LABEL_LENGTH))
