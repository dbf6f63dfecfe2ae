"""Windows DLLs that hold tables and device code, and nothing that runs."""

import struct

_TABLES_AT, _CODE_AT = 0x1000, 0x100000


def dll(imports=(), delayed=(), fatbin=b"", *, module=None):
    """A 64-bit DLL. With `module`, it exports the function by which Python imports it."""
    tables = bytearray(f"\0PyInit_{module}\0".encode() if module else b"\0")
    directories = {0: (_TABLES_AT, len(tables))}
    for number, names, layout in ((1, imports, "<12xI4x"), (13, delayed, "<4xI24x")):
        rows = b""
        for name in names:
            rows += struct.pack(layout, _TABLES_AT + len(tables))
            tables += f"{name}\0".encode()
        directories[number] = (_TABLES_AT + len(tables), len(rows))
        tables += rows + struct.pack(layout, 0)
    optional = struct.pack("<H106xI", 0x20B, 16)
    optional += b"".join(struct.pack("<II", *directories.get(number, (0, 0))) for number in range(16))
    headers = b"MZ\x90\0".ljust(0x3C, b"\0") + struct.pack("<I4sHH12xH2x", 64, b"PE\0\0", 0x8664, 2, len(optional))
    sections = struct.pack("<8s4xIII16x", b".rdata", _TABLES_AT, len(tables), 512)
    sections += struct.pack("<8s4xIII16x", b".nv_fatb", _CODE_AT, len(fatbin), 512 + len(tables))
    return (headers + optional + sections).ljust(512, b"\0") + tables + fatbin
