import json
from dataclasses import asdict

import pytest

from olsreport.formatting import capitalize_first, join_marked_names, mark_name, sanitize_text
from olsreport.markup import ColumnName, RichText, build_text, join_sentences, slice_text, split_markup, strip_markup

NAME = mark_name("net sales")


def test_nested_templates_flatten_to_json_serializable_data():
    clause = t"{NAME} is {1234.5:,.0f}"
    text = build_text(t"If {clause}, {'stop'!r}.")
    assert text == RichText(("If ", ColumnName("net sales"), " is 1,234, 'stop'."))
    assert json.loads(json.dumps(asdict(text))) == {"parts": ["If ", {"text": "net sales"}, " is 1,234, 'stop'."]}


def test_text_without_column_names_flattens_to_str():
    assert build_text(t"{3} rows") == "3 rows"
    assert join_sentences("", t"{''}") == join_marked_names([]) == ""


def test_control_characters_in_user_text_are_not_markup():
    assert split_markup(t"{'\x02a\x03'}") == [("\x02a\x03", False)]
    assert sanitize_text(t"\x02a\x03  {NAME}") == "a net sales"


def test_capitalize_first_leaves_column_name_unchanged():
    assert split_markup(capitalize_first(t"{NAME} rose")) == [("net sales", True), (" rose", False)]
    assert split_markup(capitalize_first(t"the {NAME}")) == [("The ", False), ("net sales", True)]


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (0, 6), (2, None), (5, 8), (14, 99)])
def test_slice_text_matches_string_slice(start, stop):
    text = t"the {NAME} rose"
    assert strip_markup(slice_text(text, start, stop)) == strip_markup(text)[start:stop]
