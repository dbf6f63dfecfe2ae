"""The Python API: one function for each command. Only the names in `__all__` are public.

    from gpuresolve import api

    plan = api.resolve("torch-stack", settings=api.Settings.load(gpu="V100", driver="535"))

Nothing is printed. Pass a `Reporter` to receive notes and progress. Without `settings`, the configured ones apply.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from gpuresolve.binary.packages import scan_path as _scan
from gpuresolve.binary.report import FileReport
from gpuresolve.commands.audit import Audit, AuditEntry
from gpuresolve.commands.audit import audit as _audit
from gpuresolve.commands.bundle.prefetch import Bundle
from gpuresolve.commands.bundle.prefetch import prefetch as _prefetch
from gpuresolve.commands.bundle.standalone import Standalone, write_standalone
from gpuresolve.commands.config import Configuration, ConfiguredSetting, KnownTarget, configuration
from gpuresolve.commands.container.writing import BuildContext, write_context
from gpuresolve.commands.deploy import Installation
from gpuresolve.commands.doctor import doctor as _doctor
from gpuresolve.commands.doctor import repair as _repair
from gpuresolve.commands.env import variables_here
from gpuresolve.commands.examination import examine_lock
from gpuresolve.commands.explain import explain as _explain
from gpuresolve.commands.export.uv_tables import resolve_for_uv
from gpuresolve.commands.index.updating import IndexUpdate
from gpuresolve.commands.index.updating import update_index as _update_index
from gpuresolve.commands.install import install as _install
from gpuresolve.commands.listing import InstalledPackage, Listing
from gpuresolve.commands.listing import list_packages as _list_packages
from gpuresolve.commands.pack.packing import Pack
from gpuresolve.commands.pack.packing import pack as _pack
from gpuresolve.commands.project.locking import ProjectLock, lock_project
from gpuresolve.commands.repair.planning import Repair
from gpuresolve.commands.repair.steps import RepairStep
from gpuresolve.commands.resolve import resolve as _resolve
from gpuresolve.commands.session import Session
from gpuresolve.commands.startup import running
from gpuresolve.commands.sync import Synchronization
from gpuresolve.commands.sync import sync as _sync
from gpuresolve.commands.uninstall import Uninstallation
from gpuresolve.commands.uninstall import uninstall as _uninstall
from gpuresolve.doctor.findings import Diagnosis, Finding, Launch, Remedy
from gpuresolve.host.local.modulefiles import modulefile as _modulefile
from gpuresolve.lock.compare import Change, Changes, Pin
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.detection import Detection, Fact, Gpu, Problem
from gpuresolve.model.pins import PinChange
from gpuresolve.model.plan import Artifact, DirectSource, Package, Plan
from gpuresolve.model.request import Inputs
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import GpuArch, LocalLibrary, Target
from gpuresolve.resolver.explanation import Explanation
from gpuresolve.util.errors import BadInput, Cause, Fault, GpuresolveError, Refusal, WayOut
from gpuresolve.util.reporter import Reporter

__all__ = [
    "Artifact",
    "Audit",
    "AuditEntry",
    "BadInput",
    "Build",
    "BuildContext",
    "Bundle",
    "Cause",
    "Change",
    "Changes",
    "Configuration",
    "ConfiguredSetting",
    "Detection",
    "Diagnosis",
    "DirectSource",
    "Explanation",
    "Fact",
    "Fault",
    "FileReport",
    "Finding",
    "Gpu",
    "GpuArch",
    "GpuresolveError",
    "IndexUpdate",
    "Inputs",
    "Installation",
    "InstalledPackage",
    "KnownTarget",
    "Launch",
    "Listing",
    "LocalLibrary",
    "Pack",
    "Package",
    "Pin",
    "PinChange",
    "Plan",
    "Problem",
    "ProjectLock",
    "Refusal",
    "Remedy",
    "Repair",
    "RepairStep",
    "Reporter",
    "Runtime",
    "Settings",
    "Standalone",
    "Synchronization",
    "Target",
    "Uninstallation",
    "WayOut",
    "audit",
    "config",
    "container",
    "detect",
    "doctor",
    "env",
    "explain",
    "install",
    "list_packages",
    "lock",
    "modulefile",
    "pack",
    "prefetch",
    "repair",
    "resolve",
    "scan",
    "standalone",
    "sync",
    "uninstall",
    "update_index",
    "uv_tables",
]

#: One requirement, several, or `Inputs` for files and editable projects.
Wanted = str | Iterable[str] | Inputs


def detect(
    *, root: str | Path | None = None, settings: Settings | None = None, reporter: Reporter | None = None
) -> Detection:
    """Detect this machine, or the one whose sys/, proc/ and etc/ are under `root`."""
    with _running(settings, reporter) as session:
        return session.detector.detect(_path(root))


def resolve(
    wanted: Wanted,
    *,
    lock: str | Path | None = None,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Plan:
    """Resolve the requirements into a plan, and write it to `lock` if that is given."""
    with _running(settings, reporter) as session:
        return _resolve(_inputs(wanted), session, lock=_path(lock))[0]


def uv_tables(wanted: Wanted, *, settings: Settings | None = None, reporter: Reporter | None = None) -> str:
    """Resolve the requirements, and return the `[tool.uv]` entries that make uv choose the same builds."""
    with _running(settings, reporter) as session:
        plan, tables = resolve_for_uv(_inputs(wanted), session)
        for warning in plan.warnings:
            session.reporter.warn(warning)
        return tables


def explain(
    name: str, wanted: Wanted = (), *, settings: Settings | None = None, reporter: Reporter | None = None
) -> Explanation:
    """Explain why a build of `name` is chosen and newer ones are rejected."""
    with _running(settings, reporter) as session:
        return _explain(name, _inputs(wanted), session)


def install(
    wanted: Wanted = (),
    *,
    lock: str | Path | None = None,
    bundle: str | Path | None = None,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Installation:
    """Install requirements, a lock or a bundle. The result's `ok` says whether `doctor` found no error."""
    with _running(settings, reporter) as session:
        return _install(_inputs(wanted), session, lock=_path(lock), bundle=_path(bundle))


def lock(
    wanted: Wanted = (),
    *,
    check: bool = False,
    add_targets: Iterable[str] = (),
    fresh: bool = False,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> ProjectLock:
    """Lock the project in the current folder. With `check`, write nothing and raise `Refusal` if the lock is stale."""
    with _running(settings, reporter) as session:
        return lock_project(_inputs(wanted), session, check=check, add_targets=_names(add_targets), fresh=fresh)


def sync(
    *,
    extras: Iterable[str] = (),
    groups: Iterable[str] = (),
    all_extras: bool = False,
    all_groups: bool = False,
    default_groups: bool = True,
    locked: bool = False,
    frozen: bool = False,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Synchronization:
    """Make the environment exactly the current folder's lock, and lock first if that is missing or stale."""
    with _running(settings, reporter) as session:
        return _sync(
            session,
            extras=_names(extras),
            groups=_names(groups),
            all_extras=all_extras,
            all_groups=all_groups,
            default_groups=default_groups,
            locked_only=locked,
            frozen=frozen,
        )


def uninstall(
    names: str | Iterable[str],
    *,
    force: bool = False,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Uninstallation:
    """Remove packages and what only they needed. Without `force`, refuse to break another package."""
    with _running(settings, reporter) as session:
        return _uninstall(_names(names), session, force=force)


def list_packages(*, settings: Settings | None = None, reporter: Reporter | None = None) -> Listing:
    """List what the environment holds, without running any of it."""
    with _running(settings, reporter) as session:
        return _list_packages(session)


def prefetch(
    wanted: Wanted,
    folder: str | Path,
    *,
    add: bool = False,
    with_gpuresolve: bool = False,
    with_python: bool = False,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Bundle:
    """Make or update a bundle. With `add`, what it holds stays; otherwise `changes` says what is dropped."""
    with _running(settings, reporter) as session:
        return _prefetch(
            _inputs(wanted), Path(folder), session, with_gpuresolve=with_gpuresolve, with_python=with_python, add=add
        )


def container(
    wanted: Wanted,
    folder: str | Path,
    *,
    format: Literal["containerfile", "apptainer"] = "containerfile",
    with_python: bool = False,
    user: str | None = None,
    system_packages: Sequence[str] | None = None,
    cache_mounts: bool | None = None,
    pin_base: bool | None = None,
    registry: str | None = None,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> BuildContext:
    """Write a container's build context. An option that is None stays as the folder's earlier recipe has it."""
    with _running(settings, reporter) as session:
        return write_context(
            _inputs(wanted),
            Path(folder),
            session,
            format=format,
            with_python=with_python,
            user=user,
            system_packages=None if system_packages is None else _names(system_packages),
            cache_mounts=cache_mounts,
            pin_base=pin_base,
            registry=registry,
        )


def doctor(
    *,
    run: bool = False,
    verify: bool = False,
    lock: str | Path | None = None,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    environments: Sequence[str] = (),
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Diagnosis:
    """Examine the environment that `install` would use, or else a uv.lock, pylock.toml or pixi.lock.

    `extras`, `groups` and `environments` choose parts of the lock. `verify` hashes every installed file.
    """
    if (run and lock) or (not lock and (extras or groups or environments)):
        raise BadInput("run is for an environment; extras, groups and environments are for a lock")
    with _running(settings, reporter) as session:
        if lock:
            if verify:
                session.reporter.warn("verify hashes an environment's files, so it has no effect on a lock")
            parts = {"extras": _names(extras), "groups": _names(groups), "environments": _names(environments)}
            return examine_lock(Path(lock), session, **parts)
        return _doctor(session, run=run, verify=verify)


def repair(
    *,
    approve: Callable[[Repair], bool] = lambda _: True,
    run: bool = False,
    verify: bool = False,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Repair:
    """Solve one repair for all that `doctor` finds. It is applied if `approve` agrees, unless `dry_run` is set."""
    with _running(settings, reporter) as session:
        return _repair(session, run=run, verify=verify, approve=approve)


def audit(
    prefixes: Iterable[str | Path] = (),
    *,
    under: Iterable[str | Path] = (),
    run: bool = False,
    verify: bool = False,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Audit:
    """Examine several environments, and all those below the folders in `under`. No fix is solved."""
    with _running(settings, reporter) as session:
        return _audit(_paths(prefixes), _paths(under), session, run=run, verify=verify)


def env(*, settings: Settings | None = None, reporter: Reporter | None = None) -> dict[str, str]:
    """Return the environment variables under which `gpuresolve run` runs a command."""
    with _running(settings, reporter) as session:
        return variables_here(session)


def modulefile(*, lua: bool = False, settings: Settings | None = None, reporter: Reporter | None = None) -> str:
    """Return the same variables as a module: in Tcl, or in Lua for Lmod."""
    with _running(settings, reporter) as session:
        return _modulefile(variables_here(session, for_module=True), "lua" if lua else "modulefile")


def config(*, settings: Settings | None = None, reporter: Reporter | None = None) -> Configuration:
    """List each effective setting with its origin, and the targets that have names."""
    with _running(settings, reporter) as session:
        return configuration(session)


def standalone(file: str | Path, *, settings: Settings | None = None, reporter: Reporter | None = None) -> Standalone:
    """Write gpuresolve and a Python as one executable file, for this machine or the settings' target."""
    with _running(settings, reporter) as session:
        return write_standalone(Path(file), session)


def pack(
    file: str | Path,
    *,
    at: str | Path | None = None,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> Pack:
    """Write the environment as one squashfs or tar file. `at` is where it will be used, if that is known."""
    with _running(settings, reporter) as session:
        return _pack(Path(file), session, at=_path(at))


def scan(path: str | Path) -> list[FileReport]:
    """List the GPU code in a library, wheel, conda package or folder."""
    return _scan(Path(path))


def update_index(
    source: str | Path | None = None,
    *,
    sha256: str | None = None,
    settings: Settings | None = None,
    reporter: Reporter | None = None,
) -> IndexUpdate:
    """Take a newer variant index from an address or a file, or else from the `index_source` setting."""
    with _running(settings, reporter) as session:
        return _update_index(str(source) if source else None, sha256, session)


def _running(settings: Settings | None, reporter: Reporter | None) -> AbstractContextManager[Session]:
    return running(settings or Settings.load(), reporter, reads_configuration=settings is None)


def _inputs(wanted: Wanted) -> Inputs:
    return wanted if isinstance(wanted, Inputs) else Inputs(_names(wanted))


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    """One string is one name, and not a sequence of letters."""
    return (names,) if isinstance(names, str) else tuple(names)


def _paths(paths: Iterable[str | Path]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)
