"""Reads hidden columns and percent formats from a workbook's XML, which calamine does not expose."""

import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from olsreport.io import limits

_BUILT_IN_PERCENT = {"9", "10"}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')


class Styles(NamedTuple):
    hidden: frozenset[int] = frozenset()
    percent: frozenset[int] = frozenset()
    """The columns that display 0.2 as 20%."""


def read_styles(archive: zipfile.ZipFile, sheet: str) -> Styles:
    names = archive.namelist()
    if "content.xml" in names:
        return _read_opendocument_styles(archive, sheet)
    return _read_excel_styles(archive, sheet) if {"xl/workbook.xml", "xl/styles.xml"} <= set(names) else Styles()


def _get_local_tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _get_attribute(element: Element, name: str) -> str:
    return next((value for key, value in element.items() if key.rpartition("}")[2] == name), "")


def _iterate_elements(
    archive: zipfile.ZipFile, entry: str, event: Literal["start", "end"] = "end"
) -> Iterator[Element]:
    with archive.open(entry) as file:
        yield from (element for _, element in ElementTree.iterparse(file, [event]))


def _read_percent_styles(archive: zipfile.ZipFile) -> set[str]:
    root = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = root.iterfind("{*}numFmts/{*}numFmt")
    percent = _BUILT_IN_PERCENT | {
        number_format.get("numFmtId")
        for number_format in formats
        if "%" in _LITERAL.sub("", number_format.get("formatCode", ""))
    }
    return {
        str(index) for index, style in enumerate(root.iterfind("{*}cellXfs/{*}xf")) if style.get("numFmtId") in percent
    }


def _read_excel_styles(archive: zipfile.ZipFile, sheet: str) -> Styles:
    relationship_id = next(
        _get_attribute(node, "id")
        for node in _iterate_elements(archive, "xl/workbook.xml")
        if node.get("name") == sheet and _get_local_tag(node) == "sheet"
    )
    target = next(
        node.get("Target", "")
        for node in _iterate_elements(archive, "xl/_rels/workbook.xml.rels")
        if node.get("Id") == relationship_id
    )
    percent, hidden, votes, row_count = _read_percent_styles(archive), set[int](), Counter[int](), 0
    for element in _iterate_elements(archive, posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")):
        if _get_local_tag(element) == "col" and element.get("hidden") in ("1", "true"):
            hidden.update(range(int(element.get("min", 1)) - 1, min(int(element.get("max", 1)), limits.MAX_COLUMNS)))
        elif _get_local_tag(element) == "row":
            for index, cell in enumerate(element):
                if cell.get("t", "n") == "n" and cell.find("{*}v") is not None:
                    votes[parse_column_number(cell.get("r", "")) or index + 1] += 1 if cell.get("s") in percent else -1
            if (row_count := row_count + 1) > limits.HEADER_SEARCH_ROWS or not percent:
                break
    return Styles(frozenset(hidden), frozenset(number - 1 for number in +votes))


def parse_column_number(reference: str) -> int:
    """Return the one-based column number of a cell `reference`: 3 for C7."""
    letters = reference.rstrip("0123456789")
    return sum((ord(letter) - ord("@")) * 26**exponent for exponent, letter in enumerate(reversed(letters)))


def _read_opendocument_styles(archive: zipfile.ZipFile, sheet: str) -> Styles:
    hidden, votes = set[int](), Counter[int]()
    table, row_count, index = "", 0, 0
    for element in _iterate_elements(archive, "content.xml", "start"):
        table = _get_attribute(element, "name") if _get_local_tag(element) == "table" else table
        if table != sheet:
            continue
        if _get_local_tag(element) == "table-row":
            row_count, index = row_count + 1, 0
        elif _get_local_tag(element) in ("table-column", "table-cell", "covered-table-cell"):
            columns = range(
                index, min(index + int(_get_attribute(element, "number-columns-repeated") or 1), limits.MAX_COLUMNS)
            )
            hidden.update(columns if _get_attribute(element, "visibility") == "collapse" else ())
            votes.update(
                dict.fromkeys(columns, {"percentage": 1, "float": -1}.get(_get_attribute(element, "value-type"), 0))
            )
            index += len(columns)
        if row_count > limits.HEADER_SEARCH_ROWS:
            break
    return Styles(frozenset(hidden), frozenset(+votes))
