"""The lock's extra tables: how each package was checked, and the `variables:` of an environment file.

Readers of format 1 refuse a key that they do not know in `[tool.gpuresolve]`, so each has a table beside that one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from gpuresolve.model.plan import Basis, Package, Plan
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import decode_stored, encode
from gpuresolve.util.variable_names import is_secret, is_variable_name

CHECKS, CHECKS_FORMAT = "gpuresolve-checks", 1
VARIABLES, VARIABLES_FORMAT = "gpuresolve-variables", 1


@dataclass(frozen=True)
class _Check:
    """The fields of `Package` with these names."""

    basis: Basis
    unchecked_reason: str | None = None
    gpu_is_optional: bool = False


@dataclass(frozen=True)
class _Checks:
    """How each package was checked, where that cannot be derived from the rest of the lock."""

    format: int
    #: The releases that overrides chose, as `name==version`.
    overridden: tuple[str, ...] = ()
    #: By file name, or by package name where there is no file.
    files: dict[str, _Check] = field(default_factory=dict)


@dataclass(frozen=True)
class _Variables:
    """The `variables:` of the environment file that the lock was made from."""

    format: int
    #: By platform, since selectors can make them differ.
    values: dict[str, dict[str, str]] = field(default_factory=dict)
    #: The names of those that look like credentials, whose values are left out.
    withheld: tuple[str, ...] = ()


def side_tables(plans: Sequence[Plan]) -> dict[str, Any]:
    """The entries for a lock's `tool` table. A table with nothing to say is left out."""
    packages = sorted((package for plan in plans for package in plan.packages), key=_key)
    stated = {
        _key(package): _Check(package.basis, package.unchecked_reason, package.gpu_is_optional) for package in packages
    }
    files = {_key(package): stated[_key(package)] for package in packages if stated[_key(package)] != _implied(package)}
    overridden = tuple(sorted({pin for plan in plans for pin in plan.overridden}))
    tables = {CHECKS: encode(_Checks(CHECKS_FORMAT, overridden, files))} if files or overridden else {}

    withheld = sorted({name for plan in plans for name, value in plan.variables.items() if is_secret(name, value)})
    values = {
        plan.targets[0].platform: {name: value for name, value in plan.variables.items() if name not in withheld}
        for plan in plans
        if plan.variables
    }
    return tables | ({VARIABLES: encode(_Variables(VARIABLES_FORMAT, values, tuple(withheld)))} if values else {})


def with_side_tables(plan: Plan, tools: Mapping[str, Any], path: Path) -> Plan:
    """The plan of the lock at `path`, completed from the lock's `tool` table."""
    empty = {"format": 1}
    checks = decode_stored(_Checks, tools.get(CHECKS, empty), CHECKS_FORMAT, path, f"tool.{CHECKS}")
    table = decode_stored(_Variables, tools.get(VARIABLES, empty), VARIABLES_FORMAT, path, f"tool.{VARIABLES}")
    variables = table.values.get(plan.targets[0].platform, {})
    for name, value in variables.items():
        if not is_variable_name(name) or "\0" in value:
            raise BadInput(f"{path}: tool.{VARIABLES}: no shell can hold the variable {name!r:.80}")
    unset = f"a lock holds no credentials, so set {', '.join(table.withheld)} of `variables:` yourself"
    packages = (
        replace(package, **vars(checks.files.get(_key(package), _implied(package)))) for package in plan.packages
    )
    pins = {f"{package.name}=={package.version}" for package in plan.packages}
    return replace(
        plan,
        packages=tuple(packages),
        overridden=tuple(pin for pin in checks.overridden if pin in pins),
        variables=variables,
        notes=(unset,) if table.withheld else (),
    )


def _key(package: Package) -> str:
    return package.file.filename if package.file else package.name


def _implied(package: Package) -> _Check:
    if package.build and package.runtime:
        return _Check(package.build.origin)
    is_pure = _key(package).endswith("-none-any.whl") or (package.record or {}).get("subdir") == "noarch"
    return _Check("no-gpu-code" if is_pure else "no-sign")
