"""Loads the hand-written rules: those in variants/, then a site's and a project's, which override them."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import check_format, read_toml
from gpuresolve.util.schema import decode

FORMAT = 1
T = TypeVar("T")
#: The keys of a section whose entries are named for a release, such as `12.8`.
RELEASE_KEY = r"[0-9]{1,4}(\.[0-9]{1,6})*"


def shipped(folder: str) -> Path:
    """Where `variants` or `index` is: inside the installed package, or beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "data" / folder if (package / "data").is_dir() else package.parent / folder


@dataclass(frozen=True)
class Section(Generic[T]):
    """One kind of rule: the entries `[name.<key>]` of any rule file, each an instance of `entry`."""

    name: str
    entry: type[T]
    #: A regular expression for the keys, where they are read as values, and the end of "should be named ...".
    keys: str | None = None
    named: str = "by its number, like the shipped ones"

    def decode(self, key: str, file: Path, fields: Mapping[str, Any]) -> T:
        if self.keys and not re.fullmatch(self.keys, key, re.ASCII):
            raise BadInput(f"{file}: {self.name}.{key} should be named {self.named}")
        return decode(self.entry, fields, file, f"{self.name}.{key}")


def check_patterns(*patterns: str) -> None:
    """For the `__post_init__` of a rule that has regular expressions."""
    try:
        for pattern in patterns:
            # Most names of macros are plain words, and compiling takes time.
            if not pattern.isidentifier():
                re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error


class Rules:
    """`rules[SECTION]` maps keys to checked entries. A later file adds keys, or replaces single fields of one."""

    def __init__(self, extra: Sequence[Path] = (), *, check_references: bool = True) -> None:
        """`extra` holds the user's files and folders. `index check` checks references itself, to list them all."""
        #: Maps a section's name and an entry's key to the last file that wrote the entry, and to its fields.
        self.raw: dict[str, dict[str, tuple[Path, dict[str, Any]]]] = {}
        self._decoded: dict[str, Mapping[str, Any]] = {}
        for place in (shipped("variants"), *extra):
            for file in sorted(place.rglob("*.toml")) if place.is_dir() else [place]:
                self._add(file)
        # The tests check the shipped rules, so only users with rules of their own wait for this.
        if extra and check_references:
            from gpuresolve.rules.references import broken_references

            for reference in broken_references(self.raw):
                if reference.is_fatal:
                    raise BadInput(reference.message)

    def __getitem__(self, section: Section[T]) -> Mapping[str, T]:
        if section.name not in self._decoded:
            entries = self.raw.get(section.name, {})
            self._decoded[section.name] = {key: section.decode(key, *entry) for key, entry in entries.items()}
        return self._decoded[section.name]

    @cached_property
    def digest(self) -> str:
        """Changes when any rule does. It belongs in the key of every cached answer that rules had a part in."""
        import hashlib

        rules = [(name, key, fields) for name, section in self.raw.items() for key, (_, fields) in section.items()]
        return hashlib.sha256(repr(rules).encode()).hexdigest()

    def _add(self, file: Path) -> None:
        document = read_toml(file)
        check_format(document.pop("format", 1), FORMAT, file)
        for name, entries in document.items():
            if not isinstance(entries, dict):
                raise BadInput(f"{file}: {name} should be a table of named rules, such as [{name}.example]")
            section = self.raw.setdefault(name, {})
            for key, fields in entries.items():
                if not isinstance(fields, dict):
                    raise BadInput(f"{file}: {name}.{key} should be a table")
                earlier = section[key][1] if key in section else {}
                section[key] = (file, earlier | {field.replace("-", "_"): value for field, value in fields.items()})
