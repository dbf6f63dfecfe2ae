"""Writes a plan as a lock. The same plan gives the same bytes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w
from packaging.pylock import is_valid_pylock_path
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.lock.side_tables import side_tables
from gpuresolve.lock.tables import (
    TOOL,
    CondaEntry,
    EnvironmentTable,
    Header,
    LocalEntry,
    PackageTable,
    entry_fields,
    location_keys,
)
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.platform import marker_environment
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target, kinds_in
from gpuresolve.resolver.pypi.files import wheel_name
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import write_atomically
from gpuresolve.util.redaction import has_token, redact
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.schema import encode
from gpuresolve.util.urls import local_path

if TYPE_CHECKING:
    from gpuresolve.fetch.cache.store import Store


def write_lock(plan: Plan, path: Path, settings: Settings, reporter: Reporter) -> None:
    """Every file of the plan must have a hash; see `with_hashes`."""
    write_atomically(path, lock_text(plan, path.parent, settings))
    report_limits(plan.packages, path, reporter)


def report_limits(packages: Sequence[Package], path: Path, reporter: Reporter) -> None:
    """Report anything that may stop other people or tools from installing the lock that was just written."""
    if guarded := sorted({package.name for package in packages if package.file and has_token(package.file.url)}):
        reporter.warn(
            f"{path} leaves out the token in the address of {', '.join(guarded)}; "
            "to install it, give the token in --index-url or --find-links"
        )
    if not is_valid_pylock_path(path):
        reporter.note(f"pip and uv read a lock only under the name pylock.toml or pylock.NAME.toml, not {path.name}")
    if sources := sorted({package.source for package in packages} - {"index"}):
        kinds = " and ".join("conda packages" if source == "conda" else "local libraries" for source in sources)
        reporter.note(f"{path} relies on {kinds}, so only gpuresolve can install all of it")


def with_hashes(plan: Plan, store: Callable[[], "Store"]) -> Plan:
    """Fetch the files whose index states no SHA-256, in order to compute it."""
    unhashed = [package.file for package in plan.packages if package.file and not package.file.sha256]
    if not unhashed:
        return plan
    hashed = dict(zip(unhashed, store().fetch_all(unhashed), strict=True))
    packages = (
        replace(package, file=hashed[package.file]) if package.file in hashed else package for package in plan.packages
    )
    return replace(plan, packages=tuple(packages))


def lock_text(plan: Plan, folder: Path, settings: Settings) -> str:
    """The lock of a plan whose files all have hashes, with local files given relative to `folder`."""
    return tomli_w.dumps(single_document(plan, folder, settings))


def single_document(plan: Plan, folder: Path, settings: Settings) -> dict[str, Any]:
    """A lock of format 1, which holds one environment, as TOML data."""
    folder, target = folder.resolve(), plan.targets[0]
    header = Header(format=1, **vars(environment_table(plan, folder, settings)))
    packages = [package_table(package, folder) for package in _by_name(plan) if package.source == "index"]
    scope = {"environments": [platform_marker(target)], "requires-python": f"==3.{target.python.minor}.*"}
    return lock_document(scope, packages, header, [plan])


def lock_document(
    scope: Mapping[str, Any], packages: list[dict[str, Any]], header: Header, plans: Sequence[Plan]
) -> dict[str, Any]:
    """`scope` holds the standard's keys that say where the lock applies, such as `environments`."""
    tools = {TOOL: {"format": header.format} | encode(header), **side_tables(plans)}
    return dict(publishable({"lock-version": "1.0", **scope, "created-by": TOOL, "packages": packages, "tool": tools}))


def _by_name(plan: Plan) -> list[Package]:
    return sorted(plan.packages, key=lambda package: canonicalize_name(package.name))


def environment_table(plan: Plan, folder: Path, settings: Settings) -> EnvironmentTable:
    packages = _by_name(plan)
    return EnvironmentTable(
        targets=tuple(map(str, plan.targets)),
        runtime=plan.runtime,
        # A request can choose the CPU for a GPU target too, as with `cpuonly` or `torch==2.7.1+cpu`.
        cpu=settings.cpu or (bool(kinds_in(plan.targets)) and (plan.on_cpu or plan.runtime == CPU)),
        partial=plan.partial,
        requirements=plan.requirements,
        allowed=tuple(sorted(plan.allowed)),
        local=tuple(
            LocalEntry(**entry_fields(package), library=package.local, record=_record(package))
            for package in packages
            if package.local
        ),
        conda=tuple(_conda_entry(package, folder) for package in packages if package.source == "conda"),
    )


def platform_marker(target: Target) -> str:
    values = marker_environment(target)
    return " and ".join(f"{key} == '{values[key]}'" for key in ("sys_platform", "platform_machine"))


def _conda_entry(package: Package, folder: Path) -> CondaEntry:
    file = package.file
    assert file and file.sha256
    return CondaEntry(
        **entry_fields(package),
        **location_keys(file.url, folder),
        filename=file.filename,
        sha256=file.sha256,
        size=file.size,
        channel=_remote_index(package.index),
        record=_record(package) or {},
    )


def _record(package: Package) -> dict[str, Any] | None:
    return None if package.record is None else dict(sorted(package.record.items()))


def _remote_index(index: str | None) -> str | None:
    """The index's URL, unless it is a local folder, whose absolute path would tie the lock to one machine."""
    return index if index and "://" in index and not local_path(index) else None


def package_table(package: Package, folder: Path) -> dict[str, Any]:
    tree_version = None if package.file else Version(package.version)
    notes = encode(
        PackageTable(version=tree_version, requested=package.requested, variant=package.variant, build=package.build)
    )
    return {
        "name": canonicalize_name(package.name),
        "version": package.version if package.file else None,
        "index": None if package.direct else _remote_index(package.index),
        "dependencies": [{"name": name} for name in sorted(set(package.dependencies))] or None,
        **_source(package, folder),
        "tool": {TOOL: notes} if notes else None,
    }


def _source(package: Package, folder: Path) -> dict[str, Any]:
    direct, file = package.direct, package.file
    if direct and direct.kind == "git":
        pinned = {"requested-revision": direct.revision, "commit-id": direct.commit}
        return {
            "vcs": {"type": "git", **location_keys(direct.url, folder), **pinned, "subdirectory": direct.subdirectory}
        }
    if direct and direct.kind == "directory":
        place = location_keys(direct.url, folder)
        return {"directory": {**place, "editable": direct.editable or None, "subdirectory": direct.subdirectory}}
    if file is None:
        raise BadInput(
            f"{package.name} {package.version} cannot be locked: it is installed here, but has no known file"
        )
    described = {**location_keys(file.url, folder), "size": file.size, "hashes": {"sha256": file.sha256}}
    if direct or is_variant_wheel(package):
        return {"archive": {**described, "subdirectory": direct and direct.subdirectory}}
    named = {"name": file.filename, **described}
    return {"wheels": [named]} if file.filename.endswith(".whl") else {"sdist": named}


def is_variant_wheel(package: Package) -> bool:
    """Whether its file name ends in a PEP 825 label, which neither a lock's `wheels` nor a pin can express."""
    filename = package.file.filename if package.file else ""
    return filename.endswith(".whl") and bool(wheel_name(filename).label)


def publishable(value: Any) -> Any:
    """The value with credentials removed, and without None values, which TOML cannot represent."""
    if isinstance(value, Mapping):
        return {key: publishable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [publishable(item) for item in value]
    return redact(value) if isinstance(value, str) else value
