"""pip's requirements file format."""

import dataclasses
import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from packaging.utils import canonicalize_name

from gpuresolve.model.settings import Settings
from gpuresolve.requirements.entries import Entry, errors_prefixed_with, parse_entry, refuse_command
from gpuresolve.requirements.locations import URL
from gpuresolve.requirements.pip_config import with_pip_config
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import MAX_TEXT_BYTES, read_text
from gpuresolve.util.hashes import checked_hash
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.schema import did_you_mean
from gpuresolve.util.urls import local_path

if TYPE_CHECKING:
    from gpuresolve.fetch.http.client import Network

MAX_DEPTH = 16
MAX_FILES = 1000
MAX_LINE = 256 << 10
#: Concatenating two files leaves a byte-order mark in mid-file, and pasting from a web page brings these spaces.
PASTED_CHARACTERS = {0xFEFF: None, 0x200B: None, 0xA0: " "}

_ALIASES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "--pypi-url": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
}
_INCLUDES = ("--requirement", "--constraint")
_FORMATS = ("--no-binary", "--only-binary")
_LISTS = ("--extra-index-url", "--find-links", "--trusted-host")
#: These change nothing here: wheels are preferred anyway, and extensions see the plan's torch.
_NEEDLESS = ("--prefer-binary", "--use-feature", "--no-build-isolation", "--no-cache-dir")
_UNSUPPORTED = ("--all-releases", "--only-final", "--config-settings", "--global-option", "--install-option")
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-build-isolation", "--no-cache-dir")
_KNOWN = {*_ALIASES.values(), *_LISTS, *_FORMATS, *_NEEDLESS, *_UNSUPPORTED, *_FLAGS, "--hash"}


class RequirementsReader:
    """Gathers the entries and options of some files, and of those that they include."""

    def __init__(self, settings: Settings, reporter: Reporter, network_for: Callable[[Settings], "Network"]) -> None:
        self.entries: list[Entry] = []
        #: Changes to the settings that it was given.
        self.settings: dict[str, Any] = {}
        #: Where `--require-hashes` stands, if it does.
        self.requires_hashes = ""
        self._given, self._reporter, self._network_for = settings, reporter, network_for
        self._open: list[str] = []
        self._done: set[tuple[str, bool]] = set()

    @property
    def current_settings(self) -> Settings:
        """The settings with the options read so far and pip's configuration, for fetching while reading."""
        return with_pip_config(dataclasses.replace(self._given, **self.settings))

    def read_file(self, place: str, *, constraint: bool, named_at: str = "") -> None:
        """`place` is a path or an HTTP URL."""
        identity = place if URL.match(place) else os.path.realpath(place)
        with errors_prefixed_with(named_at):
            if identity in self._open:
                raise BadInput(f"{place} includes itself")
            if (identity, constraint) in self._done:
                return
            if len(self._open) > MAX_DEPTH:
                raise BadInput(f"-r and -c are nested deeper than the limit of {MAX_DEPTH} files")
            if len(self._done) >= MAX_FILES:
                raise BadInput(f"-r and -c include more than the limit of {MAX_FILES} files")
            text = self._download(place) if URL.match(place) else read_text(Path(place))
        self._done.add((identity, constraint))
        self._open.append(identity)
        self.read_text(text, place, constraint=constraint)
        self._open.pop()

    def read_overrides(self, place: str) -> None:
        """Read a file of overrides, which may also have been given for another purpose."""
        reader = RequirementsReader(self.current_settings, self._reporter, self._network_for)
        reader.read_file(place, constraint=True)
        self.entries += [dataclasses.replace(entry, override=True) for entry in reader.entries]
        self.settings |= reader.settings

    def read_text(self, text: str, place: str, *, constraint: bool = False, numbered: bool = True) -> None:
        if "\0" in text:
            raise BadInput(f"{place} holds zero bytes: save it as UTF-8, or as UTF-16 with a byte-order mark")
        for number, line in _logical_lines(text):
            where = f"{place}:{number}" if numbered else place
            with errors_prefixed_with(where):
                includes = self._read_line(_expanded(line), place, where, constraint)
            for option, value in includes:
                inner = constraint or option == "--constraint"
                self.read_file(_beside(place, value), constraint=inner, named_at=where)

    def _read_line(self, line: str, place: str, where: str, constraint: bool) -> list[tuple[str, str]]:
        """Take in one line, and return its -r and -c options."""
        refuse_command(line)
        written, options = _split(line)
        editables = [value for option, value in options if option == "--editable"]
        hashes = [value for option, value in options if option == "--hash"]
        if hashes and not written:
            raise BadInput("--hash follows no requirement; end the line before it with a backslash")
        if editables and constraint:
            raise BadInput("a constraint cannot be editable")
        if written and (
            stray := [option for option, _ in options if option not in ("--hash", *_FORMATS, *_UNSUPPORTED)]
        ):
            # pip ignores it there without a word, which is how many get a torch that they did not ask for.
            raise BadInput(f"{stray[0]} applies to the whole file; give it a line of its own")
        for text in editables or filter(None, [written]):
            entry = parse_entry(text, where, Path(place).parent, editable=bool(editables))
            self.entries.append(dataclasses.replace(entry, hashes=_allowed_hashes(hashes), constraint=constraint))
        for option, value in options:
            self._apply(option, value, place, where)
        return [(option, value) for option, value in options if option in _INCLUDES]

    def _apply(self, option: str, value: str, place: str, where: str) -> None:
        name = option.removeprefix("--").replace("-", "_")
        if option in ("--index-url", "--extra-index-url", "--find-links") and not URL.match(value):
            value = os.path.expanduser(value)
            if URL.match(beside := _beside(place, value)) or os.path.exists(beside):
                value = beside
        if option in (*_LISTS, *_FORMATS):
            earlier = self.settings.get(name, getattr(self._given, name))
            values = [canonicalize_name(package) for package in value.split(",")] if option in _FORMATS else [value]
            self.settings[name] = () if value == ":none:" else tuple(dict.fromkeys((*earlier, *values)))
        elif option == "--index-url":
            if self.settings.get(name, self._given.index_url) not in (None, value):
                self._reporter.note(f"{where}: its --index-url replaces the one named earlier")
            self.settings[name] = value
        elif option in ("--no-index", "--pre"):
            self.settings[name] = True
        elif option == "--require-hashes":
            self.requires_hashes = where
        elif option in _UNSUPPORTED:
            self._reporter.warn(f"{where}: {option} is not supported, and was ignored")

    def _download(self, url: str) -> str:
        reply = self._network_for(self.current_settings).get(url, limit=MAX_TEXT_BYTES)
        if reply.status != 200:
            raise BadInput(f"cannot read {without_credentials(url)}: the server answered {reply.status}")
        return reply.body.decode("utf-8-sig", errors="replace")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines joined at backslashes and freed of comments, each with the number of its first part."""
    parts: list[str] = []
    plain = text.translate(PASTED_CHARACTERS)
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", plain), ""], 1):
        line = re.split(r"(?<!\S)#", line, maxsplit=1)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts.clear()


def _expanded(line: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] in os.environ:
            return os.environ[match[1]]
        if match[1] == "PROJECT_ROOT":  # PDM exports local paths this way
            return os.getcwd()
        raise BadInput(f"the environment variable {match[1]} is not set")

    if len(line) > MAX_LINE:
        raise BadInput(f"the line is longer than the limit of {MAX_LINE >> 10} KiB")
    return re.sub(r"\$\{([A-Za-z0-9_]+)\}", value, line)


def _split(line: str) -> tuple[str, list[tuple[str, str]]]:
    """The requirement, if any, and the options that follow it, under their long names."""
    # The quotes of a marker after -e must survive, so such a line is not split into words.
    if editable := re.match(r"(?:-e|--editable[=\s])\s*([^\s\"'][^;]*;\s*\(?[a-z_.]+(?![a-z_.])\s*[<>=!~in].*)", line):
        return "", [("--editable", editable[1])]
    start = re.search(r"(?<!\S)--?[A-Za-z]", line)
    if start is None:
        return line, []
    lexer = shlex.shlex(line[start.start() :], posix=True)
    # Backslashes separate folders on Windows, and `#` starts a URL's fragment.
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        words = iter(list(lexer))
    except ValueError as error:
        raise BadInput("a quotation mark is not closed") from error
    return line[: start.start()].strip(), [_option(word, words) for word in words]


def _option(word: str, rest: Iterator[str]) -> tuple[str, str]:
    if not word.startswith("-"):
        raise BadInput(f"{word[:80]!r} follows an option; give each requirement a line of its own")
    written, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
    option = _ALIASES.get(written, written)
    if option not in _KNOWN:
        # pip takes any unambiguous start of an option, and `--extra-index` is common.
        longer = [known for known in _KNOWN if known.startswith(option)]
        if len(longer) != 1:
            raise BadInput(f"{written[:80]} is not an option of requirements files{did_you_mean(written, _KNOWN)}")
        option = longer[0]
    if option not in _FLAGS and not (value := value or next(rest, "")):
        raise BadInput(f"{option} needs a value")
    return option, value


def _allowed_hashes(hashes: list[str]) -> frozenset[str]:
    if any(":" not in text for text in hashes):
        raise BadInput("--hash needs an algorithm and a digest; write --hash=sha256:DIGEST")
    return frozenset(checked_hash(*text.split(":", 1)).removeprefix("sha256:") for text in hashes)


def _beside(place: str, value: str) -> str:
    """What a path or URL in the file at `place` refers to."""
    if URL.match(place):
        return urljoin(place, value)
    if path := local_path(value):
        return str(Path(place).parent / path)
    return value if URL.match(value) else str(Path(place).parent / os.path.expanduser(value))
