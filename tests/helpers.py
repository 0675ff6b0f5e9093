from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from olsreport.io.reader import read_table
from olsreport.options import Options

ROOT = Path(__file__).parents[1]
SHOP_PATH, NEXT_DAYS_PATH = ROOT / "examples" / "sales.csv", ROOT / "examples" / "next_days.csv"
SHARED_DATA_DIRECTORY = ROOT.parent / "shared" / "data"
requires_shared_data = pytest.mark.skipif(
    not SHARED_DATA_DIRECTORY.is_dir(), reason="the public data sets are not beside the project"
)


def make_normal_table(row_count, columns="a b c", seed=0):
    """Return a table of independent standard normal `columns`, and a standard normal noise vector."""
    rng, names = np.random.default_rng(seed), columns.split()
    return pd.DataFrame(rng.normal(size=(row_count, len(names))), columns=names), rng.normal(size=row_count)


def make_mixed_table(row_count=200, seed=0):
    table, noise = make_normal_table(row_count, seed=seed)
    table["shop"] = np.random.default_rng(seed + 1).choice(["east", "north", "west"], row_count)
    return table.assign(y=5 + 2 * table.a + 0.5 * table.b + (table.shop == "west") + noise)


def get_verdicts(analysis):
    return analysis.features["verdict"].to_dict()


def get_finding(analysis, code):
    """Return the JSON record of the first finding with `code`, or None."""
    return next((record for record in analysis.to_dict()["findings"] if record["code"] == code), None)


def get_warning_codes(analysis):
    return [finding.code for finding in analysis.findings if finding.level == "warning"]


def write_file(content, name="data.csv", encoding="utf-8"):
    path = Path(name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def read_dataframe(source, **options):
    """Return the table parsed from `source`, indexed by spreadsheet row number, with NaN for missing values."""
    table = read_table(source, Options(**options))
    blocks = [stored.load() for stored in table.blocks.stored_blocks]

    def get_cell_values(column, block):
        if column.error_message:
            return [column.error_message] * len(block.row_ids)
        if column.kind == "number":
            return column.get_values(block)
        if column.kind == "category":
            return [np.nan if np.isnan(code) else column.levels.names[int(code)] for code in column.get_values(block)]
        return [block.get_cell_text(column.index, index) for index in range(len(block.row_ids))]

    columns = [column for column in table.columns if column.kind != "empty"]
    data = {column.name: [cell for block in blocks for cell in get_cell_values(column, block)] for column in columns}
    return pd.DataFrame(data, index=np.concatenate([block.row_ids for block in blocks]))
