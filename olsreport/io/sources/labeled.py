"""Reads Stata and SPSS files, with their value labels and declared missing values."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import IO, Any

import pandas as pd
import pyreadstat

from olsreport.errors import InputError
from olsreport.formatting import sanitize_text
from olsreport.io.sources.part import Part
from olsreport.io.sources.typed import format_cell, open_frame
from olsreport.io.values.scales import is_non_response


def open_labeled(open_file: Callable[[], IO[bytes]], name: str, program: str, encoding: str | None) -> Part:
    read: Callable[..., Any] = pyreadstat.read_dta if program == "Stata" else pyreadstat.read_sav
    try:
        with open_file() as file:
            frame, metadata = read(file, encoding=encoding, dates_as_pandas_datetime=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, TypeError, OverflowError) as error:
        raise InputError(
            f"The {program} file {name} cannot be read ({sanitize_text(str(error))}). "
            "Save it again, or check --encoding."
        ) from error
    for column, labels in metadata.variable_value_labels.items():
        frame[column] = _apply_labels(frame[column], labels, metadata.variable_measure.get(column) == "ordinal")
    return replace(open_frame(frame), name=name, description=program)


def _apply_labels(values: pd.Series, labels: Mapping[Any, str], ordered: bool) -> Any:
    """Return `values` as a Categorical if `labels` covers every response, else as numbers without non-responses."""
    answers = values.mask(values.isin([value for value, label in labels.items() if is_non_response(label)]))
    if not answers.dropna().isin(list(labels)).all():
        return answers
    names = {value: labels[value].strip() or format_cell(value) for value in sorted(values.dropna().unique())}
    return pd.Categorical(values.map(names), list(dict.fromkeys(names.values())), ordered)
