"""The format-independent document model. Each format escapes the text, styles the column names and does the layout."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from string.templatelib import Template
from typing import ClassVar

from olsreport.markup import ColumnName, Text, build_text

MAX_UNBINNED_POINTS = 600  # above this count, a scatter plot bins its points and shades each bin by count


def _flatten_templates(value: object) -> object:
    if isinstance(value, list | tuple):
        return type(value)(map(_flatten_templates, value))
    return build_text(value) if isinstance(value, Template | ColumnName) else value


@dataclass(frozen=True)
class _Node:
    """A node accepts any `Text` and stores it as `FlatText`, so that a document is plain data."""

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _flatten_templates(getattr(self, field.name)))


@dataclass(frozen=True)
class Paragraph(_Node):
    kind: ClassVar[str] = "paragraph"
    text: Text
    quiet: bool = False


@dataclass(frozen=True)
class Heading(_Node):
    kind: ClassVar[str] = "heading"
    text: Text


@dataclass(frozen=True)
class Bullets(_Node):
    kind: ClassVar[str] = "bullets"
    items: Sequence[Text]


@dataclass(frozen=True)
class Code:
    kind: ClassVar[str] = "code"
    text: str


@dataclass(frozen=True)
class Notice(_Node):
    kind: ClassVar[str] = "notice"
    level: str
    headline: Text
    detail: Text = ""
    command: str = ""


@dataclass(frozen=True)
class Grid(_Node):
    kind: ClassVar[str] = "grid"
    columns: Sequence[tuple[str, str]]
    """The header and style of each column. The styles are `name`, `label`, `number`, `text` and `verdict`."""
    rows: Sequence[Sequence[Text]]
    caption: Text = ""

    @property
    def has_text_column(self) -> bool:
        return any(style == "text" for _, style in self.columns)


@dataclass(frozen=True)
class Gallery:
    kind: ClassVar[str] = "gallery"
    plots: Sequence[str]
    """Keys of `Report.plots`."""


type Block = Paragraph | Heading | Bullets | Code | Notice | Grid | Gallery


def build_gallery(plot_names: Collection[str], *requested: str) -> list[Block]:
    """Return a `Gallery` of the `requested` plots that are in `plot_names`, or no block if there are none."""
    return [Gallery(names)] if (names := [name for name in requested if name in plot_names]) else []


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document(_Node):
    title: str
    subtitle: str
    alerts: Sequence[Notice]
    """Notices that precede the headline: a failed cross-check, or a guessed target."""
    headline: Text
    chart: str | None
    """The first screen's plot, as a key of `Report.plots`."""
    points: Sequence[Text]
    summary: Sequence[Block]
    """The remaining blocks of the first screen."""
    sections: Sequence[Section]
    advice: Sequence[Notice]
    """The remedies, for the user who ran the command. The last section also contains them."""
    footer: str
