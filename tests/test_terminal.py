"""The plain-text layout keeps every character of the document within the requested width."""

from collections import Counter

import pytest
from rich.cells import cell_len

from olsreport.export.text import render_brief_text
from olsreport.report.document import Document, Grid

MARKUP = "[bold]x[/] :smile: \\[y] [/z]"
COLUMNS = [("Column", "name"), ("Verdict", "verdict"), ("Change", "number"), ("95% range", "number"), ("Why", "text")]
ROWS = [
    [MARKUP, "weak evidence", "+17.2 (+46%)", "1,234,567 to 9,876,543", f"Because of {MARKUP}."],
    ["", "", "", "", "Only a sentence."],
    ["気温" * 15, "matters", "+2", "", ""],
    ["a_name_without_any_spaces_to_break_at", "e\u0301", "-3", "1 to 2", "売上" * 40],
]


def render_grid(grid, width):
    return render_brief_text(
        Document("", "", [], MARKUP, None, [MARKUP], [grid], [], [], ""), width, include_reasons=True
    )


def count_characters(text):
    return Counter("".join(text.split()))


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (3, 0, 2, 1, 4)])
def test_every_width_fits_and_keeps_every_cell(order):
    grid = Grid([COLUMNS[index] for index in order], [[row[index] for index in order] for row in ROWS])
    expected = count_characters("".join([MARKUP, MARKUP, *map("".join, ROWS)]).replace("e\u0301", "é"))
    for width in range(20, 101):
        text = render_grid(grid, width)
        assert max(map(cell_len, text.splitlines())) <= width
        assert count_characters(text) >= expected, width


def test_text_is_not_parsed_as_markup_or_colored(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = render_grid(Grid(COLUMNS, ROWS[:1]), 100)
    assert (text.count(MARKUP), "\x1b" in text) == (4, False)


def test_numbers_are_right_aligned_and_sentences_follow_their_row():
    grid = Grid([COLUMNS[0], COLUMNS[2], COLUMNS[4]], [["気温", "1", "First."], ["b", "22", "Second."]])
    expected = ["  Column  Change", "  気温         1", "      First.", "  b           22", "      Second."]
    assert render_grid(grid, 40).splitlines()[-5:] == expected
