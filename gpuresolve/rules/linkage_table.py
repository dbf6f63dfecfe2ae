"""The linkages of an index file as they are written: each torch symbol once, and positions in its place."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpuresolve.model.linkage import Linkage
from gpuresolve.rules.positions import decode_positions, encode_positions
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import decode, encode


def tabulate(linkages: Sequence[Linkage]) -> tuple[list[Any], list[str]]:
    """The rows and the symbols. These are in order of first use, so that a new release only adds lines."""
    rows = [encode(linkage) for linkage in linkages]
    positions: dict[str, int] = {}
    for fields in (fields for row in rows for fields in _with_symbols(row)):
        names = fields["torch_symbols"]
        fields["torch_symbols"] = encode_positions([positions.setdefault(name, len(positions)) for name in names])
    return rows, list(positions)


class LinkageTable:
    """Each row is checked when it is first used."""

    def __init__(self, rows: Sequence[Any], symbols: Sequence[str], file: Path) -> None:
        self._rows, self._symbols, self._file = rows, symbols, file
        self._decoded: dict[int, Linkage] = {}

    def at(self, position: object, key: str) -> Linkage:
        if type(position) is not int or not 0 <= position < len(self._rows):
            raise BadInput(f"{self._file}: {key} should be a position in linkages, not {position!r:.40}")
        if position not in self._decoded:
            row, key = copy.deepcopy(self._rows[position]), f"linkages[{position}]"
            try:
                for fields in _with_symbols(row):
                    names = decode_positions(str(fields["torch_symbols"]), self._symbols)
                    fields["torch_symbols"] = sorted(names)
            except ValueError as error:
                raise BadInput(f"{self._file}: {key}.torch_symbols: {error}") from error
            self._decoded[position] = decode(Linkage, row, self._file, key)
        return self._decoded[position]


def _with_symbols(row: Any) -> Iterator[dict[str, Any]]:
    """The row and those of its variants, where they have torch symbols."""
    variants = row.get("variants") if isinstance(row, dict) else None
    nested = [v.get("linkage") for v in variants if isinstance(v, dict)] if isinstance(variants, list) else []
    return (fields for fields in (row, *nested) if isinstance(fields, dict) and "torch_symbols" in fields)
