"""conda's package records: what they say about runtimes, and how a plan stores them."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import rattler
from packaging.version import InvalidVersion, Version
from rattler import MatchSpec, RepoDataRecord

from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.plan import Artifact, Package
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.util.errors import BadInput
from gpuresolve.util.redaction import without_credentials

_NAME = re.compile(r"[^\s=<>!~\[]*")
_RELEASE = re.compile(r"(\d+)(?:\.(\d+))?")
_PINS = {kind: (*names.conda_markers, *names.conda_pins) for kind, names in VENDOR_NAMES.items()}
_DRIVERS = {f"__{kind}" for kind in VENDOR_NAMES}
_NOT_STORED = ("url", "fn", "channel")


def name_in(spec: str) -> str:
    """The package that an entry of `depends` names."""
    match = _NAME.match(spec)
    assert match
    return match[0]


def name_of(record: RepoDataRecord) -> str:
    return record.name.normalized


def version_of(record: RepoDataRecord) -> Version:
    """As a Python version. Of one that has no such spelling, like `2024a` or `9e`, the leading numbers."""
    text = str(record.version)
    try:
        return Version(text)
    except InvalidVersion:
        numbers = re.match(r"\d+(\.\d+)*", text)
        return Version(numbers[0] if numbers else "0")


def runtime_in_build(build: str) -> Runtime | None:
    """The runtime that a build string, or a pattern for one, spells out."""
    if re.search(r"no_?(cuda|gpu)|cuda_?None", build):
        return CPU
    for kind, names in VENDOR_NAMES.items():
        if match := names.conda_build_pattern and re.search(names.conda_build_pattern, build):
            return Runtime(kind, tuple(int(number) for number in match.groups() if number))
    return CPU if "cpu" in build else None


def declared_runtime(record: RepoDataRecord) -> Runtime | None:
    """The GPU runtime that a record was built for, from its build string or the oldest release that it accepts."""
    name = name_of(record)
    for kind, pins in _PINS.items():
        if name in pins:
            return Runtime(kind, version_of(record).release[:2])
    labelled = runtime_in_build(str(record.build))
    if labelled and len(labelled.release) > 1:
        return labelled
    depends = record.depends
    # Many packages constrain CUDA for an optional feature. One that constrains the driver too holds GPU code.
    ties = record.constrains if any(name_in(spec) in _DRIVERS for spec in record.constrains) else []
    for kind, pins in _PINS.items():
        releases = [_lowest(spec) for spec in (*depends, *ties) if name_in(spec) in pins]
        if releases:
            return Runtime(kind, max(releases))
    return labelled if labelled != CPU else None


def admits(record: RepoDataRecord, runtime: Runtime) -> bool:
    """Whether a record can be installed beside this exact release of CUDA."""
    if name_of(record) in _PINS["cuda"]:
        return version_of(record).release[:2] == runtime.release
    release = rattler.Version(runtime.number)
    pins = (MatchSpec(spec).version for spec in (*record.depends, *record.constrains) if name_in(spec) in _PINS["cuda"])
    return all(rattler.VersionSpec(pin).matches(release) for pin in pins if pin)


def _lowest(spec: str) -> tuple[int, ...]:
    """The oldest release that a spec takes; nothing if it spans several lines."""
    match = _RELEASE.search(spec.removeprefix(name_in(spec))) if _is_one_line(spec) else None
    return tuple(int(number) for number in match.groups() if number) if match else ()


def _is_one_line(spec: str) -> bool:
    if match := re.search(r">=?(\d+)[.\d]*,<(\d+)(?:\.(\d+))?", spec):
        return (int(match[2]), int(match[3] or 0)) <= (int(match[1]) + 1, 0)
    return not re.search("[<>!]", spec) and spec.removeprefix(name_in(spec)).strip() not in ("", "*")


def artifact_of(record: RepoDataRecord) -> Artifact:
    sha256, hashes = record.sha256.hex() if record.sha256 else None, (f"md5:{record.md5.hex()}",) if record.md5 else ()
    return Artifact(record.file_name, without_credentials(record.url), sha256, record.size, hashes)


def stored_form(record: RepoDataRecord) -> dict[str, Any]:
    """The record as a channel's repodata has it, in values that TOML can hold."""
    # A prefix's record would bring its list of files along.
    plain = RepoDataRecord(record, record.file_name, record.url, record.channel or "")
    return {k: v for k, v in json.loads(plain.to_json()).items() if v is not None and k not in _NOT_STORED}


def restore(packages: Iterable[Package]) -> list[RepoDataRecord]:
    """The records of a plan's conda packages, each pointing at the package's file."""
    records = []
    for package in packages:
        file = package.file or stand_in_file(package.record or {})
        fields = {**(package.record or {}), **({"sha256": file.sha256} if file.sha256 else {})}
        record = from_fields(fields, file.filename, file.url, package.index)
        # These three name files in the prefix, and a lock is not to choose where those are.
        if (name_of(record), str(record.version)) != (package.name, package.version) or "/" in str(record.build):
            raise BadInput(f"the record of {file.filename} is not that of {package.name} {package.version}")
        records.append(record)
    return records


def stand_in_file(fields: Mapping[str, Any]) -> Artifact:
    """A placeholder file name and URL for a local library's stand-in, since every record needs them."""
    filename = "-".join(str(fields.get(key)) for key in ("name", "version", "build")) + ".conda"
    return Artifact(filename, f"file:///local/{fields.get('subdir')}/{filename}")


def from_fields(fields: Mapping[str, Any], filename: str, url: str, channel: str | None) -> RepoDataRecord:
    channel = channel or url.rsplit("/", 2)[0]
    table = "packages.conda" if filename.endswith(".conda") else "packages"
    try:
        data = json.dumps({table: {filename: fields}}).encode()
        with rattler.SparseRepoData.from_bytes(rattler.Channel(channel), "noarch", data) as repodata:
            (record,) = repodata.load_all_records()
        record.url = url
    except Exception as error:  # rattler's errors share no base class.
        raise BadInput(f"the record of {filename} cannot be read: {error}") from error
    return record
