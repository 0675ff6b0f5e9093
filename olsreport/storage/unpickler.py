"""Reads a pickle of release 0.2.0 into inert records. No global that the pickle names is imported or called."""

import pickle
from io import BytesIO
from typing import Any, ClassVar, Self

from olsreport.errors import InputError
from olsreport.formatting import quote_text

_INERT_PACKAGES = ("olsreport.", "formulaic.")
LIBRARY_GLOBALS = frozendict(
    {
        "builtins.bytearray": "bytearray",
        "builtins.range": "range",
        "builtins.slice": "slice",
        "collections.Counter": "counter",
        "numpy.dtype": "dtype",
        "numpy.ndarray": "ndarray_type",
        **{
            f"numpy.{core}.{name}": kind
            for core in ("core", "_core")
            for name, kind in (
                ("multiarray._reconstruct", "ndarray"),
                ("multiarray.scalar", "scalar"),
                ("numeric._frombuffer", "ndarray_buffer"),
            )
        },
        **{
            f"{module}.{name}": "path"
            for module in ("pathlib", "pathlib._local")
            for name in ("PosixPath", "WindowsPath")
        },
        "pyarrow.lib._restore_array": "arrow_array",
        "pyarrow.lib.chunked_array": "arrow_chunks",
        "pyarrow.lib.py_buffer": "arrow_buffer",
        "pyarrow.lib.type_for_alias": "arrow_type",
        "scipy.sparse._csc.csc_array": "csc",
        "scipy.sparse._csr.csr_array": "csr",
    }
)
"""The kind of value that each accepted global of another library constructs."""


class Record:
    """A call of the global `global_name`, with the state that the pickle gave to its result."""

    global_name: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RecordUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, file_name: str) -> None:
        super().__init__(BytesIO(content))
        self._file_name = file_name

    def find_class(self, module: str, name: str) -> type[Record]:
        global_name = f"{module}.{name}"
        if not (global_name.startswith(_INERT_PACKAGES) or global_name in LIBRARY_GLOBALS):
            raise InputError(
                f"{self._file_name} is not a stored analysis: it is a pickle that names {quote_text(global_name)}, "
                "which no analysis of olsreport 0.2.0 does. Nothing in it was run."
            )
        return type("Record", (Record,), {"global_name": global_name})


def read_records(content: bytes, file_name: str) -> Any:
    return _RecordUnpickler(content, file_name).load()
