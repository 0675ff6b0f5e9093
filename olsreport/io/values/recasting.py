"""Recasts numeric columns that contain dates, long IDs or group codes."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from olsreport.findings import Finding
from olsreport.formatting import truncate_text
from olsreport.io import limits, name_patterns
from olsreport.io.blocks import Block, ColumnData
from olsreport.io.table import Column, find_name_index
from olsreport.io.values import non_quantities
from olsreport.io.values.kinds import Kind
from olsreport.io.values.levels import build_numeric_levels
from olsreport.io.values.schema import InferredSchema, infer_schema


def recast_numeric_columns(
    schema: InferredSchema, columns: list[Column], targets: Collection[int]
) -> tuple[InferredSchema, list[Column]]:
    blocks, options = schema.blocks, schema.hints.options
    names = [column.name for column in columns]
    excluded = {*targets, find_name_index(names, options.weights or "")}
    decimals, kinds, group_codes = dict[int, int](), dict[int, Kind](), {}
    for column in (c for c in columns if c.kind == "number" and not c.unit and c.index not in excluded):
        j, may_be_code = (
            column.index,
            column.profile.is_integer and not (options.keep_codes or options.is_used_in_formula_call(column.name)),
        )
        if (decimal_count := non_quantities.detect_date_decimals(blocks, column)) is not None:
            decimals[j], kinds[j] = decimal_count, "date"
        elif may_be_code and non_quantities.is_long_id(column):
            kinds[j] = "category"
        elif may_be_code and (values := non_quantities.detect_group_codes(blocks, column)) is not None:
            group_codes[j] = values
    kinds |= {j: "text" for j, values in group_codes.items() if len(values) > limits.MAX_LEVELS}

    def format_columns(block: Block) -> dict[int, ColumnData]:
        parsed_columns = {j for j in kinds if schema.token_counts[j].parsed_count}
        return {
            j: non_quantities.format_as_text(columns[j].get_values(block), decimals.get(j, 0)) for j in parsed_columns
        }

    if kinds:
        hints = replace(schema.hints, forced_kinds={**schema.hints.forced_kinds, **kinds})
        schema = infer_schema(blocks.replace_columns(blocks.map(format_columns)), hints)
        columns = [schema.build_column(j) for j in range(len(columns))]
    return schema, [
        _convert_to_category(column, group_codes.get(column.index), kinds, blocks.size) for column in columns
    ]


def _convert_to_category(
    column: Column, values: np.ndarray | None, recast_columns: Collection[int], row_count: int
) -> Column:
    if column.kind == "date" or (values is None and column.index not in recast_columns):
        return column
    if column.kind == "number" and values is not None:
        column = replace(
            column, kind="category", levels=build_numeric_levels(values.tolist(), name_patterns.is_postal(column.name))
        )
    headline = f"The numbers in {truncate_text(column.name)} were read as names, each a group of its own."
    note = Finding("spelling", "note", headline, "If they are amounts:", (column.name,), remedy={"keep_codes": True})
    return replace(
        column, is_label=column.is_label or len(column.levels.names) > row_count / 2, findings=(*column.findings, note)
    )
