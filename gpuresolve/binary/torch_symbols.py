"""The dynamic symbols that tie a library to torch and to Python."""

import re
from typing import Any

from gpuresolve.binary.elf import ElfFile
from gpuresolve.rules.torch_exports import symbol_hash

_NAMESPACES = rb"(?:3c10|4c10d|2at|5torch|6caffe2)"
#: What torch's libraries define: their C++ namespaces (with vtables, type information and thread-local variables),
#: the converters of its types for pybind11, the older `THP` functions, and the C functions of the stable ABI.
_TORCH_SYMBOL = re.compile(
    rb"_Z(?:T[VISHWT]|GV)?Z?N[KVRO]*" + _NAMESPACES + rb"|_ZNK?8pybind116detail11type_casterIN" + _NAMESPACES
    + rb"|(?:_Z\d+)?TH(?:P|CP?)?[A-Z][a-z]|aoti_torch_|torch_[a-z]"
)  # fmt: skip
#: A string table with none of these is not worth walking.
_TORCH_MARKS = (b"N3c10", b"N2at", b"N5torch", b"aoti_torch_")


def read_symbols(file: ElfFile) -> dict[str, Any]:
    """The values of `is_module`, `torch_imports` and `torch_exports` for the file's `FileReport`."""
    has_torch = any(mark in file.symbol_names for mark in _TORCH_MARKS)
    defined, needed = file.symbols(_TORCH_SYMBOL) if has_torch else ((), ())
    imports, exports = tuple(sorted(needed)), tuple(sorted(set(map(symbol_hash, defined))))
    return {"is_module": b"PyInit_" in file.symbol_names, "torch_imports": imports, "torch_exports": exports}
