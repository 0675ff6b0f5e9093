"""The page setup and the named styles of a Word report."""

from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor

TEXT_WIDTH = Mm(174)  # A4 minus the margins
TEXT_COLOR, MUTED_COLOR, ACCENT_COLOR, BORDER_COLOR = "1F2933", "56616D", "0B5C8E", "D5DBE1"
# Font size, color, bold, space before and space after. Lengths are in points.
_PARAGRAPH_STYLES = {
    "Normal": (10, TEXT_COLOR, False, 0, 6),
    "Title": (13, ACCENT_COLOR, True, 0, 4),
    "Headline": (16, TEXT_COLOR, True, 4, 8),
    "Heading 1": (14, ACCENT_COLOR, True, 16, 6),
    "Heading 2": (11, TEXT_COLOR, True, 10, 4),
    "Quiet": (9, MUTED_COLOR, False, 0, 6),
    "Caption": (9, MUTED_COLOR, False, 2, 6),
    "Footer": (8, MUTED_COLOR, False, 0, 0),
    "Command": (8.5, TEXT_COLOR, False, 0, 6),
    "Cell": (9, TEXT_COLOR, None, 2, 2),
    "Small Cell": (7.5, TEXT_COLOR, None, 2, 2),
}
# Border color and fill color.
_NOTICE_COLORS = {"Note": ("A9B3BD", "F4F6F8"), "Warning": ("D55E00", "FDF3EA"), "Error": ("A32017", "F9D9D6")}


def make_element(tag: str, *children: Any, **attributes: object) -> Any:
    """Return the WordprocessingML element `w:tag`, for features that python-docx has no API for."""
    element = OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(value) for name, value in attributes.items()})
    element.extend(children)
    return element


def create_document() -> Any:
    file: Any = docx.Document()
    page, styles = file.sections[0], file.styles
    page.page_width, page.page_height = Mm(210), Mm(297)
    page.left_margin = page.right_margin = (page.page_width - TEXT_WIDTH) // 2
    page.top_margin = page.bottom_margin = Mm(20)
    for name, (size, color, bold, space_before, space_after) in _PARAGRAPH_STYLES.items():
        style = styles[name] if name in styles else _add_paragraph_style(styles, name)
        style.font.size, style.font.color.rgb, style.font.bold = Pt(size), RGBColor.from_string(color), bold or None
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(space_before), Pt(space_after), 1.05
        if (fonts := style.element.rPr.rFonts) is not None:  # the template's theme fonts would override `font.name`
            fonts.attrib.clear()
        style.font.name = "Courier New" if name == "Command" else "Arial"
    styles.add_style("Column Name", WD_STYLE_TYPE.CHARACTER).font.italic = True
    for name, (border, fill) in _NOTICE_COLORS.items():
        _add_paragraph_style(styles, name).element.get_or_add_pPr().extend(
            [
                make_element("keepLines"),
                make_element("pBdr", make_element("left", val="single", sz=24, space=6, color=border)),
                make_element("shd", val="clear", fill=fill),
                make_element("ind", left=160),
            ]
        )
    _add_table_style(styles)
    return file


def _add_paragraph_style(styles: Any, name: str) -> Any:
    style = styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
    style.base_style, style.quick_style = styles["Normal"], True
    return style


def _add_table_style(styles: Any) -> None:
    borders = (make_element(side, val="single", sz=4, color=BORDER_COLOR) for side in ("bottom", "insideH"))
    margins = (make_element(side, w=60, type="dxa") for side in ("left", "right"))
    styles.add_style("Figures", WD_STYLE_TYPE.TABLE).element.extend(
        [
            make_element("tblPr", make_element("tblBorders", *borders), make_element("tblCellMar", *margins)),
            make_element("tblStylePr", make_element("rPr", make_element("b")), type="firstRow"),
        ]
    )
