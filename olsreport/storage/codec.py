"""Converts an object graph to JSON values and Arrow arrays, and back.

A JSON scalar or list stands for itself. Any other value is an object with one key, its tag. Instances and arrays are
stored once, in a table, and referenced by index, because columns and terms compare by identity.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pyarrow as pa
lazy import formulaic
lazy from scipy import sparse

from olsreport.storage.formulas import StoredFormula
from olsreport.storage.schema import build_registry, get_field_names

_NUMERIC_KINDS = "biuf"


class Encoder:
    def __init__(self) -> None:
        self.objects: list[Any] = []
        """The encoded instances and arrays. An entry references only earlier ones."""
        self.arrays: list[pa.ChunkedArray] = []
        # Holding each value keeps its id from being reused.
        self._memo: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case Enum() if _is_registered(value):
                return {"enum": [type(value).__name__, value.name]}
            case np.number() | np.bool_():
                return {"scalar": [value.dtype.name, self.encode(value.item())]}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | int() | float() | str():
                return value
            case list():
                return self._encode_items(value)
            case tuple() | set() | frozenset() if not _is_registered(value):
                return {type(value).__name__: self._encode_items(value)}
            case range() | slice():
                return {type(value).__name__: self._encode_items([value.start, value.stop, value.step])}
            case PurePath():
                return {"path": value.as_posix()}
            case Mapping():
                pairs = [self._encode_items(pair) for pair in value.items()]
                return {"counter" if isinstance(value, Counter) else "dict": pairs}
        if id(value) not in self._memo:
            self.objects.append(self._encode_object(value))
            self._memo[id(value)] = len(self.objects) - 1, value
        return {"ref": self._memo[id(value)][0]}

    def _encode_items(self, values: Iterable[Any]) -> list[Any]:
        return [*map(self.encode, values)]

    def _encode_object(self, value: Any) -> Any:
        match value:
            case _ if _is_registered(value):
                fields = {name: self.encode(getattr(value, name)) for name in get_field_names(type(value))}
                return {"instance": [type(value).__name__, fields]}
            case np.ndarray() if value.dtype.kind in _NUMERIC_KINDS:
                # The memory order is kept, since it affects the last bits of a matrix product.
                is_fortran = bool(value.flags.fnc)
                flat = np.ascontiguousarray(value.T if is_fortran else value).ravel()
                arrow_type = pa.uint8() if flat.dtype == bool else pa.from_numpy_dtype(flat.dtype)
                array = pa.Array.from_buffers(arrow_type, len(flat), [None, pa.py_buffer(flat)])
                return {"ndarray": [self._add_array(array), value.dtype.name, value.shape, is_fortran]}
            case pa.ChunkedArray():
                return {"arrow": self._add_array(value)}
            case sparse.csr_array() | sparse.csc_array():
                arrays = self._encode_items([value.data, value.indices, value.indptr])
                return {"sparse": [value.format, arrays, [*map(int, value.shape)]]}
            case formulaic.ModelSpec():
                return self._encode_object(StoredFormula.from_model_spec(value))
        raise TypeError(f"Cannot store a value of type {type(value).__qualname__}.")

    def _add_array(self, array: pa.Array | pa.ChunkedArray) -> int:
        self.arrays.append(array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))
        return len(self.arrays) - 1


def _is_registered(value: Any) -> bool:
    return build_registry().get(type(value).__name__) is type(value)


def get_numeric_dtype(name: str) -> np.dtype:
    """Return the dtype `name`. Any other kind is refused, since an object array would read its bytes as pointers."""
    if (dtype := np.dtype(name)).kind not in _NUMERIC_KINDS:
        raise ValueError(f"the dtype {name} is not numeric")
    return dtype


def build_sparse_array(format_name: str, arrays: Iterable[np.ndarray], shape: Iterable[int]) -> Any:
    array = {"csr": sparse.csr_array, "csc": sparse.csc_array}[format_name](tuple(arrays), shape=tuple(shape))
    array.check_format(full_check=True)
    return array


class Decoder:
    """Constructs only built-in containers, arrays and the types of the registry."""

    def __init__(self, objects: Iterable[Any], read_array: Callable[[int], pa.ChunkedArray]) -> None:
        self._read_array = read_array
        self._objects: list[Any] = []
        for encoded in objects:
            self._objects.append(self.decode(encoded))

    def decode(self, encoded: Any) -> Any:
        if isinstance(encoded, list):
            return [*map(self.decode, encoded)]
        if not isinstance(encoded, dict):
            return encoded
        ((tag, payload),) = encoded.items()
        return self._decode_value(tag, payload)

    def _decode_value(self, tag: str, payload: Any) -> Any:
        match tag, payload:
            case "ref", int(index):
                return self._objects[index]
            case "float", str(text):
                return float(text)
            case "scalar", [dtype_name, value]:
                return get_numeric_dtype(dtype_name).type(self.decode(value))
            case "tuple" | "set" | "frozenset" | "dict", list(items):
                return {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}[tag](self.decode(items))
            case "counter", list(pairs):
                return Counter(dict(self.decode(pairs)))
            case "range" | "slice", list(bounds):
                return (range if tag == "range" else slice)(*self.decode(bounds))
            case "path", str(text):
                return Path(text)
            case "enum", [type_name, member_name]:
                return build_registry()[type_name].__members__[member_name]
        return self._decode_object(tag, payload)

    def _decode_object(self, tag: str, payload: Any) -> Any:
        match tag, payload:
            case "instance", [type_name, dict(fields)]:
                cls = build_registry()[type_name]
                if issubclass(cls, Enum) or fields.keys() != set(get_field_names(cls)):
                    raise ValueError(f"the fields of {type_name} do not match the schema")
                return cls(**{name: self.decode(value) for name, value in fields.items()})
            case "ndarray", [index, dtype_name, shape, is_fortran]:
                array = self._read_array(index).combine_chunks()
                flat = np.frombuffer(array.buffers()[1] or b"", get_numeric_dtype(dtype_name), len(array))
                return flat.copy().reshape(shape, order="F" if is_fortran else "C")
            case "arrow", int(index):
                return self._read_array(index)
            case "sparse", [format_name, arrays, shape]:
                return build_sparse_array(format_name, self.decode(arrays), shape)
        raise ValueError(f"the tag {tag} is unknown or malformed")
