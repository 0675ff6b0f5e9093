"""Infers the kind of every column of the parsed blocks, and builds its `Column`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from olsreport.errors import InputError
from olsreport.findings import Finding
from olsreport.formatting import truncate_text
from olsreport.io.blocks import BlockSequence
from olsreport.io.table import Column, find_name_index
from olsreport.io.values import durations
from olsreport.io.values.conversion import (
    ConversionResult,
    build_categorical_column,
    build_numeric_column,
    convert_numeric_columns,
)
from olsreport.io.values.kinds import (
    Kind,
    ParseRule,
    TokenCounts,
    build_parse_rules,
    count_block_tokens,
    find_multiple_choice_columns,
    has_recurring_label,
    infer_kind,
)
from olsreport.io.values.non_quantities import loses_digits
from olsreport.options import Options


@dataclass(frozen=True)
class SchemaHints:
    """Inputs to type inference other than the cells."""

    options: Options
    model_columns: Mapping[int, Column]
    """For prediction input, the model's column at each column index that it uses."""
    forced_kinds: Mapping[int, Kind]
    default_marks: Mapping[int, str | None]
    """Each column's decimal mark if no cell in the file implies one."""
    duration_units: Mapping[int, str] = field(default_factory=dict)
    """The unit of each duration column that has been converted to numbers."""


@dataclass(frozen=True)
class InferredSchema:
    hints: SchemaHints
    token_counts: Sequence[TokenCounts]
    parse_rules: Sequence[ParseRule]
    converted: ConversionResult

    @property
    def blocks(self) -> BlockSequence:
        return self.converted.blocks

    def find_columns_to_reparse(self) -> set[int]:
        """Return the columns that were parsed as numbers based on their first rows, but whose raw text is needed."""
        pairs = list(zip(self.token_counts, self.parse_rules, strict=True))
        marks = {mark for counts, parse_rule in pairs if parse_rule.kind == "number" for mark in counts.decimal_marks}
        has_mark_conflict = any(
            part.parser_decimal_mark and marks - {part.parser_decimal_mark} for part in self.blocks.parts
        )
        indices = {j for part in self.converted.profiles for j, profile in part.items() if loses_digits(profile)}
        for j, (counts, parse_rule) in enumerate(pairs):
            needs_raw_text = (
                parse_rule.kind != "number" or parse_rule.unit or counts.count_kinds("text") > counts.parsed_count / 10
            )
            indices |= {j} if has_mark_conflict or needs_raw_text else set()
        return {j for j in indices if self.token_counts[j].parsed_count and j not in self.hints.duration_units}

    def build_column(self, index: int) -> Column:
        part, options, model_column = self.blocks.parts[0], self.hints.options, self.hints.model_columns.get(index)
        layout, counts, parse_rule = part.layout, self.token_counts[index], self.parse_rules[index]
        column = Column(
            index,
            layout.names[index],
            parse_rule.kind,
            self.hints.duration_units.get(index, layout.units[index]),
            missing_codes=model_column.missing_codes if model_column else (),
            is_unnamed=index in layout.unnamed,
            is_label=index in part.label_columns,
            is_hidden=index in part.hidden_columns,
        )
        if index in part.skipped_columns:
            problem = f"{truncate_text(column.name)} holds lists or long text, which a fit cannot use. Leave it out."
            return replace(column, kind="text", missing_count=self.blocks.size, error_message=problem)
        if parse_rule.kind == "number":
            options = replace(options, keep_codes=True) if model_column else options
            return self._add_duration_note(build_numeric_column(column, counts, parse_rule, self.converted, options))
        if parse_rule.kind == "category" and counts.value_counts is not None:
            return build_categorical_column(column, counts.value_counts, options, part.categories.get(index, ()))
        levels = (
            build_categorical_column(column, counts.value_counts, options).levels
            if counts.value_counts
            else column.levels
        )
        kind: Kind = "text" if parse_rule.kind == "category" else parse_rule.kind
        return replace(column, kind=kind, levels=levels, missing_count=counts.count_kinds("blank", "missing"))

    def _add_duration_note(self, column: Column) -> Column:
        if column.index not in self.hints.duration_units:
            return column
        headline = f"{truncate_text(column.name)} holds lengths of time, which were counted in {column.unit}."
        return replace(column, findings=(*column.findings, Finding("spelling", "note", headline, "", (column.name,))))


def infer_schema(blocks: BlockSequence, hints: SchemaHints) -> InferredSchema:
    token_counts = _count_tokens(blocks)
    kinds = _infer_kinds(token_counts, blocks.parts[0].layout.names, hints)
    if duration_units := _find_duration_columns(blocks, token_counts, kinds, hints):
        names = blocks.parts[0].layout.names
        numbers = blocks.map(
            lambda block: {
                j: durations.parse_durations(block.columns[j], names[j], duration_units[j]) for j in duration_units
            }
        )
        return infer_schema(
            blocks.replace_columns(numbers), replace(hints, duration_units={**hints.duration_units, **duration_units})
        )
    parse_rules = build_parse_rules(token_counts, kinds, hints.options.decimal, hints.default_marks)
    return InferredSchema(
        hints, token_counts, parse_rules, convert_numeric_columns(blocks, token_counts, parse_rules, hints.options)
    )


def _count_tokens(blocks: BlockSequence) -> list[TokenCounts]:
    if not blocks.stored_blocks:
        raise InputError(f"{blocks.parts[0].name} has a header but no rows of data.")
    column_count = len(blocks.parts[0].layout.names)
    if not any(stored.has_text for stored in blocks.stored_blocks):
        return [TokenCounts(blocks.size) for _ in range(column_count)]
    token_counts = [TokenCounts() for _ in range(column_count)]
    for block_counts in blocks.map(count_block_tokens):
        for counts, increment in zip(token_counts, block_counts, strict=True):
            counts.add(increment)
    return token_counts


def _infer_kinds(token_counts: Sequence[TokenCounts], names: Sequence[str], hints: SchemaHints) -> list[Kind]:
    requested = {
        find_name_index(names, name) for item in hints.options.categorical for name in (item, *item.split(","))
    }
    categorical = {j for j in requested if j is not None and has_recurring_label(token_counts[j])}
    forced_kinds: dict[int, Kind] = dict.fromkeys(
        find_multiple_choice_columns(token_counts, hints.options.decimal), "category"
    )
    forced_kinds |= hints.forced_kinds
    kinds = [
        forced_kinds.get(j) or (infer_kind(counts) if counts.formats else "number")
        for j, counts in enumerate(token_counts)
    ]
    return ["category" if j in categorical else kind for j, kind in enumerate(kinds)]


def _find_duration_columns(
    blocks: BlockSequence, token_counts: Sequence[TokenCounts], kinds: Sequence[Kind], hints: SchemaHints
) -> dict[int, str]:
    units: dict[int, str | None] = {}
    for j, (counts, name) in enumerate(zip(token_counts, blocks.parts[0].layout.names, strict=True)):
        model_column = hints.model_columns.get(j)
        if counts.parsed_count or not counts.count_kinds("text"):
            continue
        if (
            model_column
            and model_column.unit in (durations.HOURS, durations.MINUTES)
            and not counts.count_kinds("number")
        ):
            units[j] = model_column.unit
        elif not hints.model_columns and j not in hints.forced_kinds and kinds[j] in ("category", "text"):
            units[j] = durations.infer_duration_unit(blocks, j, name, counts.count_kinds("text", "number", "date"))
    return {j: unit for j, unit in units.items() if unit}
