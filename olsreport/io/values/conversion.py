"""Converts the text of numeric columns to floats, and records each column's findings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from olsreport.findings import Finding
from olsreport.formatting import format_count, format_exact, join_list, quote_text, select_plural, truncate_text
from olsreport.io.blocks import Block, BlockSequence, StoredBlock, get_row_number
from olsreport.io.table import Column
from olsreport.io.values import cells
from olsreport.io.values.kinds import ParseRule, TokenCounts, has_recurring_label
from olsreport.io.values.levels import find_levels, is_missing_token
from olsreport.io.values.missing_codes import detect_missing_codes
from olsreport.io.values.profile import Profile, compute_profile
from olsreport.io.values.text import TextColumn, parse_numbers
from olsreport.options import Options
from olsreport.parallel import map_in_order

MAX_EXAMPLES = 5


@dataclass(frozen=True)
class ConversionResult:
    blocks: BlockSequence
    profiles: Sequence[Mapping[int, Profile]]
    """For each part, the profile of each numeric column."""
    invalid_rows: Mapping[int, list[int]] = field(default_factory=dict)
    """For each column, the first rows whose cell is unparsable or ambiguous."""


def parse_declared_codes(options: Options) -> list[float]:
    return [float(text) for text in options.na if text.removeprefix("-").replace(".", "", 1).isdecimal()]


def _get_invalid_formats(counts: TokenCounts, parse_rule: ParseRule) -> frozenset[cells.CellFormat]:
    if parse_rule.ambiguity:
        return parse_rule.ambiguity[0]
    return frozenset(
        cell_format for cell_format in counts.formats if cell_format.kind in ("number", "date", "text")
    ) - {*parse_rule.multipliers}


def convert_numeric_columns(
    blocks: BlockSequence, token_counts: Sequence[TokenCounts], parse_rules: Sequence[ParseRule], options: Options
) -> ConversionResult:
    numeric = {j: parse_rule for j, parse_rule in enumerate(parse_rules) if parse_rule.kind == "number"}
    invalid_formats = {j: _get_invalid_formats(token_counts[j], parse_rule) for j, parse_rule in numeric.items()}
    declared = parse_declared_codes(options)

    def convert_block(stored: StoredBlock) -> tuple[StoredBlock, dict[int, Profile], dict[int, list[int]]]:
        block = stored.load()
        texts = {j: column for j in numeric if isinstance(column := block.columns[j], TextColumn)}
        parsed = {
            j: parse_numbers(text, numeric[j].multipliers, numeric[j].decimal_mark or ".") for j, text in texts.items()
        }
        block = Block(block.row_ids, block.columns, parsed)
        examples = {
            j: block.row_ids[text.match_formats(invalid_formats[j])][:MAX_EXAMPLES].tolist()
            for j, text in texts.items()
            if invalid_formats[j]
        }
        profiles = {j: compute_profile(block.get_numbers(j), declared) for j in numeric}
        return replace(stored, fetch_cleaned=blocks.store.put(parsed) if parsed else dict), profiles, examples

    entries = []
    by_part = [dict.fromkeys(numeric, Profile()) for _ in blocks.parts]
    invalid_rows: defaultdict[int, list[int]] = defaultdict(list)
    for stored, profiles, examples in map_in_order(
        convert_block, blocks.stored_blocks, "Cleaning", len(blocks.stored_blocks)
    ):
        entries.append(stored)
        for j, block_profile in profiles.items():
            by_part[stored.part][j] += block_profile
        for j, rows in examples.items():
            invalid_rows[j] = (invalid_rows[j] + rows)[:MAX_EXAMPLES]
    return ConversionResult(replace(blocks, stored_blocks=entries), by_part, invalid_rows)


def build_numeric_column(
    column: Column, counts: TokenCounts, parse_rule: ParseRule, converted: ConversionResult, options: Options
) -> Column:
    """Return `column` with its profile, missing-value codes and findings. Codes in `column.missing_codes` are kept."""
    blocks, name = converted.blocks, truncate_text(column.name)
    column_profile = sum((part[column.index] for part in converted.profiles), Profile())
    known_codes = {*column.missing_codes, *parse_declared_codes(options)}
    detected_codes = (
        [] if options.keep_codes else detect_missing_codes(column_profile, column.name, parse_rule.unit or column.unit)
    )
    new_codes = [code for code in detected_codes if code not in known_codes]
    codes = tuple(sorted(known_codes.union(new_codes)))
    coded_count = sum(map(column_profile.count_value, codes))
    notes, problem = [], None
    rows = converted.invalid_rows.get(column.index, [])
    quoted_cells = [
        quote_text(block.get_cell_text(column.index, position)) for block, position in map(blocks.find_row, rows)
    ]
    if parse_rule.ambiguity:
        problem = f"In column {name}, {blocks.format_row_label(rows[0])}: {quoted_cells[0]} {parse_rule.ambiguity[1]}."
    elif rows:
        cell_count = sum(counts.formats[cell_format] for cell_format in _get_invalid_formats(counts, parse_rule))
        examples = join_list(
            (f"{cell} on {blocks.format_row_label(row)}" for cell, row in zip(quoted_cells, rows, strict=True)),
            3,
            cell_count,
        )
        subject = f"{format_count(cell_count, 'cell')} of {name}"
        headline = f"{subject} could not be read as a number, and counted as missing: {examples}."
        note = Finding("odd-cells", "note", headline, "", (column.name,), tuple(map(get_row_number, rows)))
        if has_recurring_label(counts) and not options.is_used_in_formula_call(column.name):
            remedy = {"categorical": (*options.categorical, column.name)}
            note = replace(note, level="warning", detail="If they are a group of their own, keep them:", remedy=remedy)
        notes.append(note)
    if new_codes:
        cell_count = sum(map(column_profile.count_value, new_codes))
        read_as = select_plural(len(new_codes), "was read as a code", "were read as codes")
        code_list = join_list(map(format_exact, new_codes))
        headline = f"In {name}, {code_list} {read_as} for missing ({format_count(cell_count, 'cell')})."
        detail = "It lies apart from the other values. If it is a real value, keep it:"
        notes.append(Finding("missing-code", "note", headline, detail, (column.name,), remedy={"keep_codes": True}))
    if dash_count := sum(
        cell_count
        for cell_format, cell_count in counts.formats.items()
        if cell_format.kind == "dash" and cell_format in parse_rule.multipliers
    ):
        headline = f"In {name}, a dash was read as zero, as accounts write it ({format_count(dash_count, 'cell')})."
        notes.append(Finding("spelling", "note", headline, "If it means missing, add --na=-.", (column.name,)))
    if suffix_note := counts.suffix_rules.note:
        notes.append(Finding("spelling", "note", f"In {name}, {suffix_note}.", "", (column.name,)))
    missing_count = blocks.size - column_profile.count + coded_count
    return replace(
        column,
        kind="number" if missing_count < blocks.size else "empty",
        unit=parse_rule.unit or column.unit,
        decimal_mark=parse_rule.decimal_mark,
        profile=column_profile.drop_codes(codes),
        missing_codes=codes,
        missing_count=missing_count,
        error_message=problem,
        findings=tuple(notes),
    )


def build_categorical_column(
    column: Column, value_counts: Counter[str], options: Options, order: Sequence[str] = ()
) -> Column:
    levels = find_levels(value_counts, options.na, order)
    name, notes = truncate_text(column.name), []
    if levels.merged_variants:
        pairs = join_list(
            f"{quote_text(rare)} as {quote_text(canonical)}" for rare, canonical in levels.merged_variants.items()
        )
        notes.append(Finding("spelling", "note", f"In {name}, we read {pairs}.", "", (column.name,)))
    if retained_tokens := [quote_text(level) for level in levels.names if is_missing_token(level)]:
        headline = f"In {name}, {join_list(retained_tokens)} is common, so it was read as a group of its own."
        notes.append(Finding("spelling", "note", headline, "--na makes a spelling mean missing.", (column.name,)))
    missing_count = sum(n for cell, n in value_counts.items() if levels.encode_cell(cell) == -1)
    return replace(
        column,
        kind="category" if levels.names else "empty",
        levels=levels,
        missing_count=missing_count,
        findings=tuple(notes),
    )
