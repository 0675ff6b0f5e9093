"""Reads Parquet files, Feather files and Arrow tables."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.parquet as pq

from olsreport.errors import InputError
from olsreport.formatting import sanitize_text
from olsreport.io import arrays
from olsreport.io.layout.header import build_layout
from olsreport.io.sources.part import Part, RawBlock
from olsreport.io.sources.typed import DURATION_UNIT, FRAME_NAME, format_cell, from_arrow, get_rows_per_block

LONG_TEXT_BYTES = 200  # the mean cell size above which a column is free text, not a category
type BatchReader = Callable[[Sequence[str] | None, int], Iterator[pa.RecordBatch]]
"""Takes the column names to read (None for all) and the batch size."""


def open_parquet(
    open_file: Callable[[], IO[bytes]], name: str, partition: Mapping[str, str], include_all_columns: bool
) -> Part:
    """Open a Parquet file. `partition` contains the Hive `column=value` pairs of its parent directories."""

    @contextmanager
    def open_reader(**settings: Any) -> Iterator[Any]:
        try:
            with open_file() as file:
                yield pq.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False, **settings)
        except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
            cause = sanitize_text(str(error))
            raise InputError(f"{name} is a corrupt Parquet file ({cause}). Export it again.") from error

    with open_reader() as parquet:
        schema, sizes = parquet.schema_arrow, _get_text_sizes(parquet.metadata)
        long_text_columns = [
            column
            for column, size in sizes.items()
            if size > LONG_TEXT_BYTES * max(parquet.metadata.num_rows, LONG_TEXT_BYTES)
        ]
        # Keep dictionary-encoded text encoded, since its values may be long.
        dictionary_columns = [column for column, size in sizes.items() if size < 4 * parquet.metadata.num_rows]

    def read_batches(columns: Sequence[str] | None, batch_size: int) -> Iterator[pa.RecordBatch]:
        with open_reader(read_dictionary=dictionary_columns) as parquet:
            yield from parquet.iter_batches(batch_size, columns=columns, use_threads=False)

    with open_reader():  # translates errors from corrupt pandas metadata
        return _build_part(name, schema, read_batches, long_text_columns, partition, include_all_columns, "Parquet")


def _get_text_sizes(metadata: Any) -> dict[str, int]:
    text_columns = [j for j in range(metadata.num_columns) if metadata.schema.column(j).physical_type == "BYTE_ARRAY"]
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    return {
        metadata.schema.column(j).path: sum(group.column(j).total_uncompressed_size for group in groups)
        for j in text_columns
    }


def open_feather(open_file: Callable[[], IO[bytes]], name: str, include_all_columns: bool) -> Part:
    try:
        with open_file() as file:
            return open_arrow(pa.ipc.open_file(file).read_all(), name, include_all_columns)
    except (pa.ArrowException, UnicodeError, json.JSONDecodeError) as error:
        raise InputError(f"{name} is a corrupt Arrow file ({sanitize_text(str(error))}). Export it again.") from error


def open_arrow(table: pa.Table, name: str = FRAME_NAME, include_all_columns: bool = False) -> Part:
    table = _flatten_structs(table)

    def read_batches(columns: Sequence[str] | None, batch_size: int) -> Iterator[pa.RecordBatch]:
        selected = table if columns is None else table.select(columns)
        # Combine chunks, since each would otherwise become a block.
        for start in range(0, len(table), batch_size):
            yield from selected.slice(start, batch_size).combine_chunks().to_batches()

    pairs = zip(table.column_names, table.columns, strict=True)
    long_text_columns = [
        column for column, cells in pairs if cells.nbytes > LONG_TEXT_BYTES * max(len(table), LONG_TEXT_BYTES)
    ]
    return _build_part(name, table.schema, read_batches, long_text_columns, {}, include_all_columns, "")


def _flatten_structs(table: pa.Table) -> pa.Table:
    """Replace each struct column with one column per field, such as address.city."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _build_part(
    name: str,
    schema: pa.Schema,
    read_batches: BatchReader,
    long_text_columns: Collection[str],
    partition: Mapping[str, str],
    include_all_columns: bool,
    description: str,
) -> Part:
    fields = list(_flatten_structs(pa.Table.from_batches([], schema)).schema)
    skipped = {
        f.name
        for f in fields
        if (f.name in long_text_columns or pa.types.is_nested(f.type)) and not include_all_columns
    }
    selected = [field.name for field in fields if field.name not in skipped] if skipped else None
    pandas_metadata = schema.pandas_metadata or {}
    indexes = pandas_metadata.get("index_columns", [])
    range_indexes = [index for index in indexes if isinstance(index, dict) and index.get("name") is not None]
    partition_values = {column: value for column, value in partition.items() if column not in schema.names}
    header = ["" if field.name.startswith("__index_level_") else field.name for field in fields]

    def iterate_chunks() -> Iterator[tuple[int, pa.RecordBatch]]:
        start = 0
        for batch in read_batches(selected, get_rows_per_block(len(fields))):
            yield start, batch
            start += len(batch)

    def parse(chunk: tuple[int, pa.RecordBatch], text_columns: Collection[int]) -> RawBlock:
        start, batch = chunk
        table, size = _flatten_structs(pa.Table.from_batches([batch])), len(batch)
        read_columns = (cells.chunk(0) for cells in table.columns)
        columns = [
            _repeat_string("", size) if field.name in skipped else _convert_periods(next(read_columns), field)
            for field in fields
        ]
        columns += [
            arrays.from_integers(index_spec["start"] + index_spec["step"] * np.arange(start, start + size))
            for index_spec in range_indexes
        ]
        columns += [_repeat_string(value, size) for value in partition_values.values()]
        return RawBlock(size, [from_arrow(column, j in text_columns) for j, column in enumerate(columns)])

    index_columns = [j for j, field in enumerate(fields) if not header[j] or field.name in indexes]
    units = [DURATION_UNIT if pa.types.is_duration(field.type) else "" for field in fields]
    names = [*header, *(str(index["name"]) for index in range_indexes), *partition_values]
    return Part(
        name,
        build_layout(names, units=units + [""] * (len(names) - len(units))),
        iterate_chunks,
        parse,
        description=description,
        label_columns=[*index_columns, *range(len(fields), len(fields) + len(range_indexes))],
        skipped_columns=[j for j, field in enumerate(fields) if field.name in skipped],
        categories=_read_categories(fields, pandas_metadata, read_batches),
    )


def _repeat_string(cell: str, size: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(arrays.from_integers(np.zeros(size)), arrays.from_strings([cell]))


def _convert_periods(column: pa.Array, field: pa.Field) -> pa.Array:
    """Convert a pandas Period `column`, stored as ordinals, to timestamps. Return other columns unchanged."""
    extension = field.metadata or {}
    if extension.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(extension[b"ARROW:extension:metadata"])["freq"]
    elif getattr(column.type, "extension_name", "") == "pandas.period":
        frequency, column = column.type.freq, column.storage
    else:
        return column
    ordinals = column.fill_null(pd.NaT.value).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())


def _read_categories(
    fields: Sequence[pa.Field], pandas_metadata: Mapping[str, Any], read_batches: BatchReader
) -> dict[int, list[str]]:
    """Return the categorical columns and their ordered levels. Only pandas metadata records non-string categories."""
    column_metadata = pandas_metadata.get("columns", [])
    categorical_metadata = {
        c.get("field_name"): c.get("metadata") or {} for c in column_metadata if c.get("pandas_type") == "categorical"
    }
    categories = {}
    for j, field in enumerate(fields):
        if pa.types.is_dictionary(field.type):
            first_batch = next(read_batches([field.name], 1), None) if field.type.ordered else None
            has_field = first_batch is not None and field.name in first_batch.schema.names
            categories[j] = (
                [*map(format_cell, first_batch[field.name].dictionary.to_pylist())] if first_batch and has_field else []
            )
        elif field.name in categorical_metadata:
            cells = (
                read_batches([field.name], get_rows_per_block(1))
                if categorical_metadata[field.name].get("ordered")
                else ()
            )
            values = {value for batch in cells for value in batch[field.name].drop_null().unique().to_pylist()}
            categories[j] = [*map(format_cell, sorted(values))]
    return categories
