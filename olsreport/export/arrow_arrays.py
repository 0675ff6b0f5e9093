"""Arrow conversions for the writers that serialize rows in vectorized blocks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def convert_to_arrow(values: np.ndarray | pa.Array) -> pa.Array:
    """Return `values` as an Arrow array, with null for None, NaN and infinities."""
    if not isinstance(values, np.ndarray):
        return values
    return pa.array(values, pa.string()) if values.dtype == object else pa.array(values, mask=~np.isfinite(values))


def concatenate_rows(*fragments: str | pa.Array) -> bytes:
    """Return the UTF-8 bytes of `fragments` in row-major order. A `str` fragment is repeated in every row."""
    rows = pc.binary_join_element_wise(*fragments, "")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")[0].as_buffer().to_pybytes()
