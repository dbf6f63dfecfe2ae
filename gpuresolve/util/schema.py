"""Turns TOML and JSON data into frozen dataclasses and back. A mistake is reported with its file and key."""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import check_format

T = TypeVar("T")

_PLAIN = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def decode(kind: type[T], data: object, file: object, key: str = "") -> T:
    """Check `data` against the annotation `kind`.

    Dataclasses come from tables, whose keys may use `-` for `_`. Any other class is made from text, through its
    `parse` method if it has one.
    """
    return typing.cast(T, _decode(kind, data, str(file), key))


def decode_stored(kind: type[T], data: object, newest: int, file: object, key: str = "") -> T:
    """Decode a table that has a `format`. That is checked first, since a later format may have other keys."""
    check_format(decode(dict[str, Any], data, file, key).get("format"), newest, file)
    return decode(kind, data, file, key)


def table_at(document: Mapping[str, Any], file: object, *keys: str) -> dict[str, Any]:
    """The table under some nested keys, such as `tool` and `uv`. It is empty if one of them is absent."""
    table = dict(document)
    for depth, key in enumerate(keys, 1):
        table = decode(dict[str, Any], table.get(key, {}), file, ".".join(keys[:depth]))
    return table


def encode(value: Any) -> Any:
    """The inverse of `decode`. Fields that hold their default are left out."""
    if value is None or type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return {str(key): encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if dataclasses.is_dataclass(value) and not hasattr(value, "parse"):
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: encode(item) for field, item in pairs if item is not None and item != _default(field)}
    return str(value)


def _default(field: dataclasses.Field[Any]) -> object:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


@functools.cache
def annotations(kind: type) -> dict[str, Any]:
    """The type of each field of a dataclass."""
    return typing.get_type_hints(kind)


@functools.cache
def _required_fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if _default(field) is dataclasses.MISSING]


def _decode(kind: Any, data: object, file: str, key: str) -> Any:
    if type(data) is kind or kind is Any or (kind is float and type(data) is int):
        return data

    def wrong(expected: str) -> BadInput:
        return BadInput(f"{file}: {key or 'the top level'} should be {expected}, not {_brief(data)}")

    if kind in _PLAIN:
        raise wrong(_PLAIN[kind])
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if data is None else _decode(arguments[0], data, file, key)
    if origin is typing.Literal:
        if data not in arguments:
            raise wrong("one of " + ", ".join(map(str, arguments)))
        return data
    if origin is tuple:
        if not isinstance(data, list | tuple):
            raise wrong("a list")
        # A list of symbols has tens of thousands of items.
        if arguments[0] is Any or set(map(type, data)) <= {arguments[0]}:
            return tuple(data)
        return tuple(_decode(arguments[0], item, file, f"{key}[{n}]") for n, item in enumerate(data))
    if origin in (dict, Mapping):
        if not isinstance(data, Mapping):
            raise wrong("a table")
        return {name: _decode(arguments[1], item, file, _join(key, name)) for name, item in data.items()}
    if isinstance(data, kind):
        return data
    if dataclasses.is_dataclass(kind) and not hasattr(kind, "parse"):
        if not isinstance(data, Mapping):
            raise wrong("a table")
        return _decode_record(kind, data, file, key)
    if not isinstance(data, str):
        raise wrong("a path in quotes" if kind is Path else _PLAIN[str])
    try:
        return getattr(kind, "parse", kind)(data)
    except (ValueError, BadInput) as error:
        raise BadInput(f"{file}: {key}: {str(error).splitlines()[0]}") from error


def _decode_record(kind: Any, data: Mapping[str, object], file: str, key: str) -> Any:
    hints = annotations(kind)
    values = {}
    for written, item in data.items():
        name = str(written).replace("-", "_")
        if name not in hints:
            raise BadInput(f"{file}: {_join(key, written)} is not a known key{did_you_mean(name, hints)}")
        values[name] = _decode(hints[name], item, file, _join(key, written))
    for name in _required_fields(kind):
        if name not in values:
            raise BadInput(f"{file}: {_join(key, name)} is missing")
    try:
        return kind(**values)
    except ValueError as error:
        raise BadInput(f"{file}: {key or 'the top level'}: {error}") from error


def did_you_mean(word: str, known: typing.Iterable[str], cutoff: float = 0.6) -> str:
    """A tail for an error message that names the closest known word, or nothing."""
    import difflib

    close = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f"; did you mean {close[0]}?" if close else ""


def _join(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)


def _brief(data: object) -> str:
    return "a table" if isinstance(data, Mapping) else "a list" if isinstance(data, list) else f"{data!r:.60}"
