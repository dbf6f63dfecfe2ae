"""Stages conda packages with rattler, in a folder from which a transaction moves them into the prefix."""

import hashlib
import json
import re
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
from rattler import PrefixPaths, PrefixRecord, RepoDataRecord
from rattler.exceptions import InstallerError

from gpuresolve.fetch.cache.store import Store
from gpuresolve.fetch.conda import event_loop
from gpuresolve.fetch.conda.certificates import make_client
from gpuresolve.fetch.conda.records import name_of
from gpuresolve.host.conda_prefix import META, record_stem
from gpuresolve.installer.conda.contents import Contents
from gpuresolve.installer.quoting import quote_for_shebang
from gpuresolve.model.plan import Package
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.files import make_folder
from gpuresolve.util.redaction import redact

#: Characters that end a quoted string or run a command in it.
_SHELL_METACHARACTERS = re.compile(r"""['"`$\\\n]""")
_ACTIVATION = ("etc/conda/activate.d/", "etc/conda/deactivate.d/")


def link(packages: Sequence[Contents], python: RepoDataRecord | None, staged: Path, prefix: Path, store: Store) -> None:
    """Link packages into `staged`. `python` is the prefix's, if it stays: rattler needs it to place noarch packages."""
    # rattler looks a package up by name, version and build, which two channels may share. So it gets its own view.
    view = make_folder(store.job.scratch())
    for package in packages:
        (view / record_stem(package.record)).symlink_to(package.folder, target_is_directory=True)
        # rattler's lock file for an entry: a revision and the archive's hash. Without it, rattler unpacks again.
        (view / f"{record_stem(package.record)}.lock").write_bytes(bytes(8) + (package.record.sha256 or b""))
    if python:
        PrefixRecord(python, PrefixPaths()).write_to_path(staged / META / f"{record_stem(python)}.json", False)
    linking = rattler.install(
        [*(package.record for package in packages), *([python] if python else [])],
        staged,
        alternative_target_prefix=prefix,
        cache_dir=view,
        show_progress=False,
        client=make_client(rattler.Client),
    )
    try:
        event_loop.run(linking, interruptible=False)
    except InstallerError as error:
        cause = " ".join(redact(str(error)).replace(str(staged), str(prefix)).split())
        raise Fault(f"cannot install into {prefix}, which is left as it was: {cause}") from error
    if python:
        (staged / META / f"{record_stem(python)}.json").unlink()
    # rattler takes the folder for a new prefix, and tags it anew.
    if (prefix / "CACHEDIR.TAG").exists():
        (staged / "CACHEDIR.TAG").unlink(missing_ok=True)


def finish(package: Package, contents: Contents, staged: Path, prefix: Path) -> list[str]:
    """Correct the package's record and shebangs. Returns the files in which the prefix lacks quoting that it needs."""
    file = staged / META / f"{record_stem(contents.record)}.json"
    record = json.loads(file.read_bytes())
    assert package.file
    # The channel in place of the cached file, for `conda list` and for later locks.
    in_channel = package.index and f"{package.index.rstrip('/')}/{record['subdir']}/{package.file.filename}"
    record["url"] = in_channel or redact(package.file.url)
    record["extracted_package_dir"] = str(contents.folder)
    if record.get("link"):
        record["link"]["source"] = str(contents.folder)
    if package.requested:
        record["requested_specs"] = [package.name]
    entries = record["paths_data"]["paths"] if _SHELL_METACHARACTERS.search(str(prefix)) else []
    unquoted_files = _quote_prefix(entries, contents, staged, prefix)
    file.write_text(json.dumps(record, indent=2))
    return unquoted_files


def _quote_prefix(entries: list[dict[str, Any]], contents: Contents, staged: Path, prefix: Path) -> list[str]:
    """Quote the prefix in shebangs. Returns the other files that hold it, where the right quoting is not known."""
    unquoted_files, name = [], name_of(contents.record)
    unquoted = re.compile(rb"\A(#!/bin/sh\n'''exec' )\"(" + re.escape(bytes(prefix)) + rb'/[^"\n]*)"')
    for entry in entries:
        path, file = entry["_path"], staged / entry["_path"]
        is_script = entry.get("path_type") == "unix_python_entry_point"
        if file.is_symlink() or not (is_script or entry.get("file_mode") == "text"):
            continue
        text = file.read_bytes()
        if is_script and b"\\" in bytes(prefix):
            # rattler takes a backslash for Windows' separator.
            text = text.replace(bytes(prefix).replace(b"\\", b"/"), bytes(prefix), 1)
            _replace(file, text)
        if match := unquoted.match(text):
            start, rest = match[1] + quote_for_shebang(match[2].decode()).encode(), text[match.end() :]
            text = start + rest
            _replace(file, text)
            entry |= {"sha256_in_prefix": hashlib.sha256(text).hexdigest(), "size_in_bytes": len(text)}
        else:
            rest = text.partition(b"\n")[2] if text.startswith(b"#!") else text
        if bytes(prefix) not in rest:
            continue
        if path.startswith(_ACTIVATION) or (path.endswith(".py") and _is_broken_by_prefix(text, prefix)):
            raise BadInput(
                f"{name} writes the prefix into {path} without quoting it, so {str(prefix)!r} would spoil that file;"
                " name a --prefix without quotes, backslashes or $"
            )
        unquoted_files.append(path)
    return unquoted_files


def _replace(file: Path, text: bytes) -> None:
    temporary = file.with_name(f"{file.name}.part")
    temporary.write_bytes(text)
    shutil.copymode(file, temporary)
    temporary.replace(file)


def _is_broken_by_prefix(source: bytes, prefix: Path) -> bool:
    """Whether Python source would compile with a plain prefix, and does not with this one."""
    return not _compiles(source) and _compiles(source.replace(bytes(prefix), b"/prefix"))


def _compiles(source: bytes) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, "", "exec")
    except (SyntaxError, ValueError):
        return False
    return True
