"""The registry of the types that a stored analysis may contain. `python -m olsreport.storage.schema` lists them."""

import sys
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any, TypeAliasType, get_args, get_type_hints

from olsreport.design import families, terms
from olsreport.plugins import import_submodules
from olsreport.postestimation.scorer import Scorer
from olsreport.preprocessing import transforms
from olsreport.results.analysis import AnalysisResult
from olsreport.storage.formulas import StoredFormula

FORMAT_VERSION = 1
"""Increment it, and add a migration, when the listing of a released version changes."""


def get_field_names(cls: Any) -> list[str]:
    """Return the fields of a dataclass or NamedTuple, or the members of an enum."""
    if issubclass(cls, Enum):
        return list(cls.__members__)
    return [field.name for field in fields(cls)] if is_dataclass(cls) else list(cls._fields)


@cache
def build_registry() -> dict[str, Any]:
    """Return the types, by name, that the root types reach through field annotations and subclassing."""
    for package in (families, terms, transforms):
        import_submodules(package.__name__)
    registry: dict[str, Any] = {}
    pending: list[Any] = [AnalysisResult, Scorer, StoredFormula]
    visited = set()
    while pending:
        if (cls := pending.pop()) in visited:
            continue
        visited.add(cls)
        pending += [subclass for subclass in cls.__subclasses__() if not subclass.__module__.startswith(__package__)]
        if cls.__module__.startswith("olsreport.") and (is_dataclass(cls) or issubclass(cls, Enum | tuple)):
            if registry.setdefault(cls.__name__, cls) is not cls:
                raise TypeError(f"Two stored types are named {cls.__name__}.")
            pending += [field_type for hint in get_type_hints(cls).values() for field_type in _iter_package_types(hint)]
    return registry


def _iter_package_types(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, TypeAliasType):
        yield from _iter_package_types(annotation.__value__)
    elif isinstance(annotation, type) and annotation.__module__.startswith("olsreport."):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_package_types(argument)


def format_schema() -> str:
    lines = (f"{name}({', '.join(get_field_names(cls))})\n" for name, cls in sorted(build_registry().items()))
    return f"format {FORMAT_VERSION}\n{''.join(lines)}"


if __name__ == "__main__":
    sys.stdout.write(format_schema())
