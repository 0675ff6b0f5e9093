"""Text with column names in it, which each output format styles in its own way.

Write a sentence as a t-string, such as `t"{mark_name(name)} rose by {amount:,}."`. Templates nest, and `build_text`
flattens one to plain data. Never interpolate a `Template` into an f-string, which would print its repr.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from string.templatelib import Interpolation, Template, convert


@dataclass(frozen=True)
class ColumnName:
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class RichText:
    """Flattened text with at least one `ColumnName`. No string part is empty or adjacent to another."""

    parts: tuple[str | ColumnName, ...]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))


type FlatText = str | RichText
type Text = FlatText | ColumnName | Template


def _iter_parts(text: Text) -> Iterator[str | ColumnName]:
    if isinstance(text, RichText):
        yield from text.parts
    elif isinstance(text, Template):
        for item in text:
            yield from _iter_parts(item if isinstance(item, str) else _format_interpolation(item))
    elif text:
        yield text


def _format_interpolation(interpolation: Interpolation) -> Text:
    value = convert(interpolation.value, interpolation.conversion)
    return value if isinstance(value, RichText | ColumnName | Template) else format(value, interpolation.format_spec)


def build_text(*texts: Text) -> FlatText:
    """Concatenate `texts` into hashable, serializable data: a `str`, unless they contain a `ColumnName`."""
    parts: list[str | ColumnName] = []
    for is_plain, group in groupby(chain(*map(_iter_parts, texts)), lambda part: isinstance(part, str)):
        run = list(group)
        parts += ["".join(map(str, run))] if is_plain else run
    return RichText(tuple(parts)) if any(isinstance(part, ColumnName) for part in parts) else "".join(map(str, parts))


def join_text(separator: str, texts: Iterable[Text]) -> FlatText:
    return build_text(*[part for text in texts for part in (separator, text)][1:])


def join_sentences(*sentences: Text) -> FlatText:
    """Join the non-empty `sentences` with spaces."""
    return join_text(" ", filter(None, map(build_text, sentences)))


def slice_text(text: Text, start: int, stop: int | None = None) -> FlatText:
    """Return `strip_markup(text)[start:stop]` with the markup kept. The indices must not be negative."""
    parts: list[Text] = []
    offset = 0
    for fragment, is_name in split_markup(text):
        if selected := fragment[max(start - offset, 0) : None if stop is None else max(stop - offset, 0)]:
            parts.append(ColumnName(selected) if is_name else selected)
        offset += len(fragment)
    return build_text(*parts)


def split_markup(text: Text) -> list[tuple[str, bool]]:
    """Return each fragment of `text`, and whether it is a column name."""
    return [(str(part), isinstance(part, ColumnName)) for part in _iter_parts(build_text(text))]


def strip_markup(text: Text) -> str:
    return text if isinstance(text, str) else "".join(map(str, _iter_parts(text)))
