"""Installs a plan's wheels. Everything is fetched, verified and staged before the environment changes."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.host.distributions import ORIGIN, origin_text, read_folder, read_info
from gpuresolve.host.environment import Environment
from gpuresolve.host.preloads import HOOK_FILES, read_preloads
from gpuresolve.installer.aliases import is_stale, missing_aliases, read_aliases
from gpuresolve.installer.changes import Changes, compare, direct_url
from gpuresolve.installer.locking import locked
from gpuresolve.model.plan import Artifact, Package, Plan
from gpuresolve.model.request import Installed
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.fetch.cache.store import Store
    from gpuresolve.fetch.cache.unpacked import Unpacked
    from gpuresolve.fetch.inspection import Inspector
    from gpuresolve.fetch.pypi.indexes import Indexes
    from gpuresolve.installer.stage import Stage


@dataclasses.dataclass(frozen=True)
class Installer:
    rules: Rules
    store: "Store"
    #: These two are made only when needed: to write the import hook, and to find an installed package's wheel again.
    inspector: Callable[[], "Inspector"]
    indexes: Callable[[], "Indexes"]
    choose_python: Callable[[Plan, Environment, Path | None], Path]

    def install(
        self,
        plan: Plan,
        environment: Environment,
        *,
        python: Path | None = None,
        reinstall: Collection[str] = (),
        fetched: Mapping[Artifact, "Unpacked"] | None = None,
    ) -> Changes:
        """Install the plan's wheels and local stand-ins. A missing environment is made, from `python` if that is given.

        `fetched` holds wheels that the caller has just unpacked, which are not verified again.
        """
        with locked(environment, self.store.reporter):
            python = self.choose_python(plan, environment, python)
            installed = environment.installed()
            own = {distribution.name: distribution for distribution in installed if not distribution.inherited}
            changes = dataclasses.replace(compare(plan, own, self.rules, reinstall), created=not environment.exists)
            kept = [distribution for distribution in installed if distribution not in changes.removed]
            aliases = read_aliases(environment)
            stale = [alias for alias in aliases if is_stale(alias, kept, changes.added)]
            kept += [alias for alias in aliases if alias not in stale]
            changes = dataclasses.replace(changes, removed=(*changes.removed, *stale))
            if changes or any(missing_aliases(kept, self.rules)) or self._hook_is_stale(kept, plan, environment):
                try:
                    self._apply(changes, kept, plan, environment, python, reinstall, fetched or {})
                finally:
                    environment.forget()
                    self.store.close()
            return changes

    def _apply(
        self,
        changes: Changes,
        kept: list[Installed],
        plan: Plan,
        environment: Environment,
        python: Path,
        reinstall: Collection[str],
        fetched: Mapping[Artifact, "Unpacked"],
    ) -> None:
        from gpuresolve.fetch.cache.disk import writing_to
        from gpuresolve.installer.removal import bytecode_of, plan_removal, wheel_of
        from gpuresolve.installer.stage import staging
        from gpuresolve.installer.transaction import REMEDY, transaction
        from gpuresolve.installer.venvs import existing_scheme, make_venv
        from gpuresolve.util.flushing import LostWrites

        prefix, added = environment.prefix, list(changes.added)
        with transaction(prefix) as change:
            if changes.created:
                scheme, pip = make_venv(environment, change.new, python)
                added = _seed_pip(pip, added, python, self.store.reporter) + added
            else:
                scheme = existing_scheme(environment)
            own = [distribution for distribution in kept if not distribution.inherited]
            removal = plan_removal(changes.removed, own, prefix, scheme.paths.values(), reinstall)
            overwritten = {
                installed: wheel_of(installed, plan, self.store, self.indexes) for installed in removal.restore
            }
            files = [*overwritten.values(), *(_wheel(package) for package in added if package.source != "local")]
            wheels = {file: fetched[file] for file in files if file in fetched}
            rest = [file for file in files if file not in fetched]
            wheels.update(zip(rest, self.store.unpack_all(rest), strict=True))
            with writing_to(prefix, REMEDY), staging(change.new, scheme, wheels.values(), self.store.reporter) as stage:
                for distribution, file in overwritten.items():
                    self.store.reporter.note(
                        f"restoring the files of {distribution.name} that a removed package had overwritten"
                    )
                    stage.restore(distribution.name, wheels[file], removal.restore[distribution])
                # Stand-ins come last, so that no wheel's file is written through one of their links.
                for package in sorted(added, key=lambda package: package.source == "local"):
                    _add(package, wheels, stage, self.rules)
                unpacked = (wheels[_wheel(package)] for package in added if package.source != "local")
                incoming = [new for wheel in unpacked for new in read_info(wheel.folder / wheel.root / wheel.info)]
                # A local library's stand-in has no wheel, but may still provide a name.
                incoming += [
                    Installed(package.name, Version(package.version)) for package in added if package.source == "local"
                ]
                for alias_files in missing_aliases([*incoming, *kept], self.rules):
                    stage.add_files(alias_files, {}, {})
                stage.finish()
                site = scheme.paths["platlib"]
                staged = read_folder(change.new / site.relative_to(prefix), inherited=False)
                new = [(package, wheels[_wheel(package)]) for package in added if package.source != "local"]
                hook = self._hook_files([*staged], new, kept, plan, site, environment)
                stage.add_unowned(hook)
                unused = [str(site / name) for name in HOOK_FILES if name not in hook and (site / name).is_file()]
                leftovers = [Path(path).relative_to(prefix).as_posix() for path in (*unused, *bytecode_of(unused))]
                try:
                    change.commit([*removal.paths, *leftovers], scheme.paths.values())
                except LostWrites:
                    self.store.distrust_new_wheels()
                    raise

    def _hook_files(
        self,
        staged: list[Installed],
        wheels: list[tuple[Package, "Unpacked"]],
        kept: list[Installed],
        plan: Plan,
        site: Path,
        environment: Environment,
    ) -> dict[str, bytes]:
        from gpuresolve.installer.preloads import hook_files
        from gpuresolve.installer.scanning import loaded_facts, scan_kept, scan_wheel

        if plan.targets[0].os != "linux":
            return {}
        inspector = self.inspector()
        listed = {entry.info for entry in read_preloads(site)}
        unlisted = (installed for installed in kept if installed.info and installed.info.name not in listed)
        inspections = scan_kept(unlisted, plan, inspector)
        inspections |= {
            canonicalize_name(package.name): scan_wheel(package, wheel, plan, inspector) for package, wheel in wheels
        }
        conda_libraries = environment.prefix / "lib" if environment.is_conda else None
        facts = loaded_facts(inspections, plan)
        return hook_files([*staged, *kept], facts, site, self.rules, conda_libraries=conda_libraries)

    def _hook_is_stale(self, kept: list[Installed], plan: Plan, environment: Environment) -> bool:
        """Another tool may have installed or removed packages since the hook was written."""
        site = environment.path("platlib")
        present = {name: (site / name).read_bytes() for name in HOOK_FILES if (site / name).is_file()}
        if not (present or any(package.build for package in plan.packages)):
            return False
        return present != self._hook_files([], [], kept, plan, site, environment)


def wheels_to_add(
    plan: Plan, environment: Environment, rules: Rules, *, reinstall: Collection[str] = ()
) -> dict[Artifact, Package]:
    """The wheels that `install` will need, also if the plan's conda part is not yet in place."""
    keeps_site = (
        environment.python and environment.interpreter.version.release[:2] == plan.targets[0].python.release[:2]
    )
    own = {
        installed.name: installed
        for installed in environment.installed()
        if keeps_site and not (installed.inherited or installed.fixed)
    }
    added = compare(plan, own, rules, reinstall).added
    return {_wheel(package): package for package in added if package.source != "local" and not package.needs_building}


def _seed_pip(pip: Artifact | None, added: list[Package], python: Path, reporter: Reporter) -> list[Package]:
    """pip for a new environment, linked from the cache like any wheel, since ensurepip takes seconds."""
    if any(package.name == "pip" for package in added):
        return []
    if pip is None:
        reporter.note(f"{python} comes without pip, so the environment has none; install pip to add it")
        return []
    return [Package("pip", pip.filename.split("-")[1], file=pip, requested=True)]


def _wheel(package: Package) -> Artifact:
    if package.file is None or package.needs_building:
        raise BadInput(f"{package.name} {package.version} has no wheel, and must be built before it is installed")
    if canonicalize_name(package.file.filename.partition("-")[0]) != canonicalize_name(package.name):
        raise BadInput(f"{package.file.filename} is not a wheel of {package.name}")
    return package.file


def _add(package: Package, wheels: dict[Artifact, "Unpacked"], stage: "Stage", rules: Rules) -> None:
    metadata = {"INSTALLER": b"gpuresolve\n"} | ({"REQUESTED": b""} if package.requested else {})
    if package.source == "local":
        from gpuresolve.host.local.links import stand_in_files

        stage.add_files(*stand_in_files(package, rules), metadata)
        return
    file = _wheel(package)
    metadata[ORIGIN] = origin_text(file, wheels[file].sha256)
    if direct := direct_url(package):
        metadata["direct_url.json"] = direct
    stage.add_wheel(package.name, wheels[file], metadata)
