"""`[tool.gpuresolve-checks]`: what the checks of a lock's packages rest on, where the rest of the lock cannot tell.

Readers of format 1 refuse a key that they do not know, so this is a table of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from gpuresolve.model.plan import Basis, Package, Plan
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.files import check_format
from gpuresolve.util.schema import decode, encode

TOOL = "gpuresolve-checks"
FORMAT = 1


@dataclass(frozen=True)
class _Check:
    """The fields of `Package` with these names."""

    basis: Basis
    unchecked_reason: str | None = None
    gpu_is_optional: bool = False


@dataclass(frozen=True)
class _Checks:
    format: int
    #: The releases that overrides chose, as `name==version`.
    overridden: tuple[str, ...] = ()
    #: By file name, or by package name where there is no file.
    files: dict[str, _Check] = field(default_factory=dict)


def checks_table(plans: Sequence[Plan]) -> dict[str, Any]:
    """The entry for a lock's `tool` table, or nothing if there is nothing to say."""
    packages = sorted((package for plan in plans for package in plan.packages), key=_key)
    stated = {
        _key(package): _Check(package.basis, package.unchecked_reason, package.gpu_is_optional) for package in packages
    }
    files = {_key(package): stated[_key(package)] for package in packages if stated[_key(package)] != _implied(package)}
    overridden = tuple(sorted({pin for plan in plans for pin in plan.overridden}))
    return {TOOL: encode(_Checks(FORMAT, overridden, files))} if files or overridden else {}


def with_checks(plan: Plan, tools: Mapping[str, Any], path: Path) -> Plan:
    """The plan of a lock, with what the lock's `tool` table says of its packages."""
    table = decode(dict[str, Any], tools.get(TOOL, {"format": FORMAT}), path, f"tool.{TOOL}")
    check_format(table.get("format"), FORMAT, path)
    checks = decode(_Checks, table, path, f"tool.{TOOL}")
    packages = (
        replace(package, **vars(checks.files.get(_key(package), _implied(package)))) for package in plan.packages
    )
    pins = {f"{package.name}=={package.version}" for package in plan.packages}
    return replace(plan, packages=tuple(packages), overridden=tuple(pin for pin in checks.overridden if pin in pins))


def _key(package: Package) -> str:
    return package.file.filename if package.file else package.name


def _implied(package: Package) -> _Check:
    if package.build and package.build.runtime:
        return _Check(package.build.origin)
    is_pure = _key(package).endswith("-none-any.whl") or (package.record or {}).get("subdir") == "noarch"
    return _Check("no-gpu-code" if is_pure else "no-sign")
