"""The variant index: what each real build needs and holds. One JSON file for each distribution."""

import dataclasses
import glob
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.model.build import Build, Runtime, most_precise
from gpuresolve.model.linkage import BuildFacts, Linkage
from gpuresolve.rules.editions import update_in_use
from gpuresolve.rules.linkage_table import LinkageTable, tabulate
from gpuresolve.rules.loader import Rules, shipped
from gpuresolve.rules.sonames import parse_soname, without_runtime_suffix
from gpuresolve.rules.torch_exports import TorchExports
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_json, write_atomically
from gpuresolve.util.lenient import version_or_none
from gpuresolve.util.schema import decode, decode_stored, encode

FORMAT = 2
#: Hex digits of a SHA-256 that a record keeps. They tell files apart; integrity is the lock's business.
DIGEST_LENGTH = 12
ANY_PLATFORM = "any"
_REFERENCE_PLATFORM = "linux-x86_64"

SM_CODE, GFX_CODE = re.compile(r"[0-9]{2,4}[af]?"), re.compile(r"gfx[\w:+-]+|amdgcnspirv")
_PLATFORM = re.compile(r"any|(linux|windows|macos)-\w+")

Kind = Literal["wheel", "conda"]


def check_targets(sm: Iterable[str], gfx: Iterable[str]) -> None:
    """Raise ValueError for a GPU architecture that is spelt wrongly."""
    for codes, form, example in ((sm, SM_CODE, "80 or 90a"), (gfx, GFX_CODE, "gfx90a")):
        for code in codes:
            if not form.fullmatch(code):
                raise ValueError(f"{code!r:.40} is not a target such as {example}")


@dataclass(frozen=True)
class Record:
    """One build of one release."""

    version: Version
    #: As `Target.platform`, or "any".
    platform: str
    build: Build
    #: The files that it describes: the start of each one's SHA-256, to its size (0 if unknown). Empty means any file.
    files: dict[str, int] = field(default_factory=dict)
    linkage: Linkage | None = None

    @property
    def facts(self) -> BuildFacts:
        return BuildFacts(self.build, self.linkage)

    def __post_init__(self) -> None:
        check_targets(self.build.sass + self.build.ptx, self.build.gfx)
        if not _PLATFORM.fullmatch(self.platform):
            raise ValueError(f"{self.platform!r:.40} is not a platform such as linux-x86_64")

    def describes(self, sha256: str | None, size: int | None, *, by_name: bool = True) -> bool:
        if self.files and sha256:
            return sha256[:DIGEST_LENGTH].lower() in self.files
        if self.files and not size:
            return by_name
        return not self.files or bool({size, 0} & set(self.files.values()))


@dataclass(frozen=True)
class _Document:
    format: int
    records: tuple[Any, ...]
    #: From format 2 on. Releases mostly share a linkage, and linkages their symbols, so each is written once.
    linkages: tuple[Any, ...] = ()
    symbols: tuple[str, ...] = ()


class _Row:
    """A record as written. A resolve needs only a few of torch's hundreds, so each is decoded when it is used."""

    def __init__(self, file: Path, key: str, fields: Any, linkages: LinkageTable) -> None:
        self._file, self._key, self._fields, self._linkages = file, key, fields, linkages
        version, platform = map((fields if isinstance(fields, dict) else {}).get, ("version", "platform"))
        self.version: Version = (isinstance(version, str) and version_or_none(version)) or self.record.version
        self.platform: str = platform if isinstance(platform, str) else self.record.platform

    @cached_property
    def record(self) -> Record:
        key, fields = self._key, self._fields
        if isinstance(fields, dict) and "linkage" in fields:
            fields = fields | {"linkage": self._linkages.at(fields["linkage"], f"{key}.linkage")}
        return decode(Record, fields, self._file, key)


def record_file(folder: Path, name: str, kind: Kind = "wheel") -> Path:
    """The file in an index folder that holds a distribution's records."""
    return (folder / "conda" if kind == "conda" else folder) / f"{canonicalize_name(name)}.json"


def read_records(file: Path) -> tuple[Record, ...]:
    """The records in an index file; none if it does not exist."""
    return tuple(row.record for row in _read_rows(file))


def _read_rows(file: Path) -> list[_Row]:
    if not file.is_file():
        return []
    contents = decode_stored(_Document, read_json(file), FORMAT, file)
    linkages = LinkageTable(contents.linkages, contents.symbols, file)
    return [_Row(file, f"records[{n}]", fields, linkages) for n, fields in enumerate(contents.records)]


def write_records(file: Path, records: Iterable[Record]) -> None:
    """One record to a line, in a fixed order, so that a rebuild shows as a small diff."""
    ordered = sorted(records, key=lambda record: (record.platform, record.version, str(record.build.runtime)))
    linkages = list(dict.fromkeys(record.linkage for record in ordered if record.linkage))
    rows, symbols = tabulate(linkages)
    lists = {"records": [_spelt_out(record, linkages) for record in ordered], "linkages": rows, "symbols": symbols}
    parts = (f'"{key}":[\n{_lines(items)}\n]' for key, items in lists.items() if items or key == "records")
    # A file that needs nothing of format 2 stays readable by older releases.
    write_atomically(file, f'{{"format":{FORMAT if linkages else 1},{",".join(parts)}}}\n')


def _lines(items: Iterable[object]) -> str:
    return ",\n".join(json.dumps(item, separators=(",", ":")) for item in items)


def _spelt_out(record: Record, linkages: list[Linkage]) -> dict[str, object]:
    plain = dataclasses.replace(record, files=dict(sorted(record.files.items())), linkage=None)
    fields: dict[str, object] = encode(plain) | {"build": encode(record.build) | {"origin": record.build.origin}}
    return fields | {"linkage": linkages.index(record.linkage)} if record.linkage else fields


class VariantIndex:
    """The shipped index, with a site's and a project's folders laid over it. Files are read when first asked for."""

    def __init__(self, extra_dirs: Iterable[Path] = (), *, updates: Path | None = None) -> None:
        """`updates` is where `index update` keeps what it brought. A file there replaces the shipped one."""
        self._update = update_in_use(updates, shipped("index")) if updates else None
        self.folders = (shipped("index"), *filter(None, [self._update]), *extra_dirs)
        for folder in self.folders[1:]:
            if not folder.is_dir():
                raise BadInput(f"the variant index {folder} is not a folder; `gpuresolve index build -o` makes one")
        self._read: dict[tuple[str, Kind], list[_Row]] = {}

    @cached_property
    def torch_exports(self) -> TorchExports:
        """Read when first used, which a resolve without a torch extension never does."""
        return TorchExports(self.folders)

    def suppliers(self, soname: str, platform: str, rules: Rules) -> dict[str, list[Version]]:
        """The vendor's distributions that hold a library under this soname, each with those of its releases that do."""
        parsed = parse_soname(soname, rules)
        base = parsed.rule.distribution if parsed else None
        releases = {
            name: sorted(
                record.version
                for record in self.records(name, "wheel", platform)
                if record.linkage and soname in record.linkage.supplies
            )
            for name in self.names()
            if without_runtime_suffix(name) == base
        }
        return {name: versions for name, versions in releases.items() if versions}

    def names(self, kind: Kind = "wheel") -> list[str]:
        folders = (folder / "conda" if kind == "conda" else folder for folder in self.folders)
        return sorted({name[:-5] for folder in folders for name in glob.glob("*.json", root_dir=folder)})

    def records(
        self, name: str, kind: Kind = "wheel", *platforms: str, after: Version | None = None
    ) -> Sequence[Record]:
        """A distribution's records, those of later folders first. Naming platforms or a version saves decoding."""
        rows = (row for row in self._rows(name, kind) if not platforms or row.platform in platforms)
        return tuple(row.record for row in rows if after is None or row.version > after)

    def _rows(self, name: str, kind: Kind) -> list[_Row]:
        if (name, kind) not in self._read:
            is_updated = bool(self._update and record_file(self._update, name, kind).is_file())
            files = (record_file(folder, name, kind) for folder in reversed(self.folders[is_updated:]))
            self._read[name, kind] = [row for file in files for row in _read_rows(file)]
        return self._read[name, kind]

    def find(
        self,
        name: str,
        version: Version,
        platform: str,
        *,
        sha256: str | None = None,
        size: int | None = None,
        kind: Kind = "wheel",
        by_name: bool = True,
    ) -> Record | None:
        """The record of this very release. A file whose hash or size is not the recorded one has none.

        Without `by_name`, nor has a file of which neither is known: two indexes may give different builds one name.
        """
        rows = (row for row in self._rows(name, kind) if row.platform in (platform, ANY_PLATFORM))
        records = (row.record for row in rows if row.version == version)
        fitting = [record for record in records if record.describes(sha256, size, by_name=by_name)]
        # An installer prefers a release's wheel for the platform to its pure Python one.
        return min(fitting, key=lambda record: record.platform == ANY_PLATFORM, default=None)

    def nearest(
        self, name: str, version: Version, platform: str, runtime: Runtime | None, kind: Kind = "wheel"
    ) -> tuple[Version, Build] | None:
        """The known release from which to infer the build of an unknown one, and that build.

        That is the last release up to `version`, or else the first after it, among those built for `runtime`, or
        else for its line. A platform that has no records at all borrows those of x86_64 Linux.
        """
        # A release without GPU code, such as a pure Python one, says nothing about a wheel that has some.
        pool = [record for record in self.records(name, kind, platform, ANY_PLATFORM) if record.build.runtime] or [
            dataclasses.replace(record, build=dataclasses.replace(record.build, glibc=None))
            for record in self.records(name, kind, _REFERENCE_PLATFORM)
            if record.build.runtime
        ]
        if runtime:
            pool = _built_for(pool, runtime) or _built_for(pool, runtime.line)
        else:
            pool = [record for record in pool if not record.version.local]
        if not pool:
            return None
        public = Version(version.public)
        earlier = [record for record in pool if Version(record.version.public) <= public]
        best = max(earlier, key=lambda r: r.version) if earlier else min(pool, key=lambda r: r.version)
        built = most_precise(runtime, best.build.runtime)
        return best.version, dataclasses.replace(best.build, runtime=built, origin="inferred")


def _built_for(records: list[Record], runtime: Runtime) -> list[Record]:
    return [record for record in records if record.build.runtime and record.build.runtime.agrees(runtime)]
