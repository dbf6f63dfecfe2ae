"""One requirement as people write it: PEP 508, or a path or URL with optional extras and a marker."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from gpuresolve.model.plan import DirectSource
from gpuresolve.requirements.locations import file_name, is_location, locate
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.limits import TOO_LONG, has_long_number
from gpuresolve.util.redaction import redact

#: The values of a target's environment markers.
Markers = Mapping[str, str]

MAX_LENGTH = 10_000
#: A placeholder for the name of a project that was given only by path or URL.
_UNNAMED = "unnamed"
# `git@host:path` is an address for git, not a name and its URL.
_NAMED_URL = re.compile(
    r"([A-Za-z0-9][\w.-]*\s*(?:\[[^\]]*\])?)\s*@\s*(?![\w.-]{4,}:(?!//)(?<!file:))(\S.*)", re.DOTALL
)
_EXTRAS = re.compile(r"(.*?)\s*(\[[^\[\]]*\])?", re.DOTALL)
_MARKER = re.compile(r"""\s+;|;(?=\s|\(|[a-z_.]+\s*(?:[<>]|[=!~]=|in\b|not\b))""")
_MISTAKES = (
    (r"@EXPLICIT$", "this is conda's explicit format, for micromamba; gpuresolve replays a pylock.toml"),
    (r"[\w.-]+\s*=\s*\d[^=]*=\w", "this is conda's syntax; put it in an environment.yml"),
    (r"[\w.\[\],-]+\s*[=@]\s*\^?\d", "write == for an exact version"),
    (r"Package\s+Version|[\w.-]+\s+\d[\w.+]*$", "write name==version, as `pip freeze` does"),
    (r".*[<>~]=?\s*[\d.]+\+\w", "a label such as +cu118 goes only with =="),
)


@dataclass(frozen=True)
class Entry:
    #: It never has a URL: `location` holds that.
    requirement: Requirement
    #: For messages: `requirements.txt:12`, or nothing on the command line.
    where: str = ""
    #: A path or URL as written, and the folder of the file that it was written in.
    location: str | None = None
    folder: Path = Path()
    named: bool = True
    editable: bool = False
    #: Its file must have one of these: a SHA-256 digest, or another as `algorithm:digest`.
    hashes: frozenset[str] = frozenset()
    constraint: bool = False
    #: An override is also a constraint, in that it does not ask for its package.
    override: bool = False
    #: In a project file: the extra that lists it, or the group that does and those that include that one.
    extra: str = ""
    groups: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    def located(self) -> "tuple[Entry, DirectSource]":
        """Return the entry with any hash or name that its path or URL gives, and the source that it points to."""
        # As in pip, the current folder goes first.
        location = locate(self.location or "", [Path(), self.folder])
        if self.editable and location.source.kind == "archive":
            raise BadInput(f"{self.location} cannot be editable: -e takes a project's folder or a git URL")
        entry = self
        if location.sha256:
            entry = dataclasses.replace(entry, hashes=entry.hashes | {location.sha256.lower()})
        if location.source.kind == "archive" and (filename := file_name(location.source.url)).endswith(".whl"):
            name = _wheel_name(filename)
            if entry.named and name != entry.name:
                raise BadInput(f"{filename} is a wheel of {name}, not of {entry.name}")
            entry = entry.with_name(name)
        elif location.egg and not entry.named:
            # Old pips wrote `#egg=name-dev` and `#egg=name-1.0`.
            entry = entry.with_name(re.sub(r"-(dev|\d+\.[\w.]*)$", "", location.egg))
        return entry, dataclasses.replace(location.source, editable=self.editable)

    def with_name(self, name: str) -> "Entry":
        requirement = parse_requirement(name)
        requirement.extras |= self.requirement.extras
        requirement.marker = self.requirement.marker
        return dataclasses.replace(self, requirement=requirement, named=True)


def parse_entry(text: str, where: str = "", folder: Path = Path(), *, editable: bool = False) -> Entry:
    if len(text) > MAX_LENGTH:
        raise BadInput(f"a requirement is longer than the limit of {MAX_LENGTH} characters")
    head, *marker = _MARKER.split(text.strip(), maxsplit=1)
    tail = f"; {marker[0]}" if marker else ""
    if (named := _NAMED_URL.fullmatch(head)) and not re.fullmatch(r"\^?\d[\d.]*", named[2]):
        return Entry(parse_requirement(named[1] + tail), where, named[2].strip(), folder, editable=editable)
    parts = _EXTRAS.fullmatch(head)
    assert parts
    if editable or is_location(parts[1]):
        requirement = parse_requirement(_UNNAMED + (parts[2] or "") + tail)
        return Entry(requirement, where, parts[1], folder, named=False, editable=editable)
    if head.endswith((".txt", ".in", ".toml", ".yml", ".yaml")) and os.path.isfile(head):
        raise BadInput(f"{head} is a file; to read requirements from it, use -r {head}")
    return Entry(parse_requirement(text), where)


def parse_requirement(text: str) -> Requirement:
    """A requirement without a URL."""
    shown = redact(text.strip())[:120]
    if has_long_number(text):
        raise BadInput(f"{shown[:40]!r} is not a requirement: it holds {TOO_LONG}")
    try:
        requirement = Requirement(text.strip())
        if requirement.url:
            raise InvalidRequirement("what follows the @ is neither a URL nor a path")
    except (InvalidRequirement, RecursionError) as error:
        hints = (hint for pattern, hint in _MISTAKES if re.match(pattern, text.strip()))
        why = next(hints, None) or str(error).splitlines()[0]
        raise BadInput(f"{shown!r} is not a requirement: {why[0].lower()}{why[1:]}") from None
    return requirement


def marker_holds(marker: Marker | None, markers: Markers | None) -> bool:
    """Without a target's values, every marker is taken to hold."""
    try:
        return markers is None or marker is None or marker.evaluate({**markers, "extra": ""})
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError) as error:
        raise BadInput(f"the marker {marker} cannot be evaluated: {error}") from error


def refuse_command(line: str) -> None:
    if re.match(r"[!%]?(pip3?|python3?|conda|uv)\s+(install|-m|pip|create)\b", line):
        raise BadInput("this is a command; keep only its packages, one a line")


@contextmanager
def errors_prefixed_with(where: str) -> Iterator[None]:
    """Put a file and line before the message of any bad input."""
    try:
        yield
    except BadInput as error:
        if not where:
            raise
        raise BadInput(f"{where}: {error}", error.reasons, error.ways_out) from error


def _wheel_name(filename: str) -> str:
    try:
        return parse_wheel_filename(filename)[0]
    except InvalidWheelFilename as error:
        raise BadInput(f"{filename} is not named as a wheel should be: name-version-python-abi-platform.whl") from error
