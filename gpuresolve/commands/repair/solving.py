"""Solves one change of packages for many findings. It runs nothing of the environment and builds no source."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuresolve.commands import planning
from gpuresolve.commands.repair.requirements import (
    Remedies,
    Root,
    broken_wheel_requirements,
    ceilings,
    is_users_own,
)
from gpuresolve.commands.session import Session
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.host.interpreter import python_fields
from gpuresolve.host.targets import choose_targets
from gpuresolve.installer.reinstall import with_reinstalls
from gpuresolve.model.plan import Package, Plan, has_conda_part
from gpuresolve.model.request import Inputs
from gpuresolve.rules.libraries import key_of
from gpuresolve.rules.local import LAYOUTS
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Fault, GpuresolveError, Refusal, Unreachable
from gpuresolve.util.lenient import version_or_none
from gpuresolve.util.reporter import Reporter

#: How many release series are tried between an installed release and the newest that fits.
MAX_SERIES = 16


@dataclass(frozen=True)
class Solved:
    plan: Plan
    #: The session to install it with.
    session: Session
    roots: tuple[Root, ...]
    #: The settings under which `install` makes the same plan from the roots. None if it cannot.
    install_settings: dict[str, Any] | None


@dataclass
class Outcome:
    solved: Solved | None = None
    repaired: list[Finding] = field(default_factory=list)
    #: Why no package change repairs each of the others.
    refused: dict[Finding, GpuresolveError] = field(default_factory=dict)


class RepairSolver:
    def __init__(self, inventory: Inventory, session: Session, *, time_limit: float | None = None) -> None:
        self._inventory = inventory
        self._session = session.amended(only_binary=(":all:",), no_binary=(), upgrade=False).reporting_to(Reporter())
        self._deadline = time_limit and time.monotonic() + time_limit
        # With no GPU in sight, as on a login node, the environment must not be turned into one for the CPU.
        self._own_runtime = None if inventory.wants_gpu or not inventory.runtime else inventory.runtime.line

    def solve(self, findings: Sequence[Finding]) -> Outcome:
        """One plan for all findings, or else for as many as go together, errors first. Raises if it cannot tell."""
        try:
            return Outcome(self._solve(findings), list(findings))
        except (Refusal, _Undecided) as refusal:
            if len(findings) == 1:
                return Outcome(refused={findings[0]: refusal})
        outcome = Outcome()
        for finding in findings:
            try:
                outcome.solved = self._solve([*outcome.repaired, finding])
                outcome.repaired.append(finding)
            except (Refusal, _Undecided) as refusal:
                outcome.refused[finding] = refusal
        return outcome

    def _solve(self, findings: Sequence[Finding]) -> Solved:
        remedies = Remedies(findings, self._inventory)
        *smaller, largest = remedies.requests()
        for roots in smaller:
            with suppress(Refusal, _Undecided):
                return self._nearest(self._replacing(roots, remedies), remedies)
        return self._nearest(self._replacing(largest, remedies), remedies)

    def _replacing(self, roots: tuple[Root, ...], remedies: Remedies) -> Solved:
        """The solver may see no fault in a build that `doctor` rejects. That release is then ruled out."""
        solved = self._attempt(roots, remedies)
        if unchanged := self._not_replaced(solved.plan, remedies):
            for package in unchanged:
                root = next((root for root in roots if root.installed is package), remedies.root_for(package, True))
                if is_users_own(package):
                    raise Refusal(f"{package} did not come from an index, so it must be built or installed again")
                if root.specifier:
                    raise Refusal(f"no other build of {package} fits")
                narrowed = root.narrowed(f"!={package.version.public}")
                roots = (*(kept for kept in roots if kept != root), narrowed)
            solved = self._attempt(roots, remedies)
            if unchanged := self._not_replaced(solved.plan, remedies):
                raise Refusal(f"no other build of {unchanged[0]} fits")
        if not (remedies.preload or solved.plan.removed or any(not package.kept for package in solved.plan.packages)):
            raise Refusal("the indexes have nothing to add to what is installed")
        return solved

    def _nearest(self, solved: Solved, remedies: Remedies) -> Solved:
        """Move each package only as far as the first release series that works, where the solver takes the newest."""
        requested = [root.installed for root in solved.roots]
        also_moved = tuple(
            remedies.root_for(framework, True)
            for framework in self._inventory.frameworks.values()
            if framework not in requested and self._version_in(solved.plan, framework) not in (None, framework.version)
        )
        for root in (*solved.roots, *also_moved):
            # The vendors' C libraries keep their interface within a soname, so for those the newest is as safe.
            if not root.installed or root.specifier or root.installed.key in self._session.rules[LAYOUTS]:
                continue
            newest = self._version_in(solved.plan, root.installed)
            for ceiling in ceilings(root.installed.version, newest)[:MAX_SERIES] if newest else ():
                nearer = root.narrowed(f">={root.installed.version.public},{ceiling}")
                try:
                    closer = self._attempt((nearer, *(kept for kept in solved.roots if kept != root)), remedies)
                except (Refusal, _Undecided):
                    continue
                if not self._not_replaced(closer.plan, remedies):
                    solved = closer
                    break
        return solved

    def _version_in(self, plan: Plan, installed: Distribution) -> Version | None:
        for package in plan.packages:
            key = key_of(package.name, self._session.rules)
            if package.name == installed.name or (key and key == installed.key):
                return version_or_none(package.version)
        return None

    def _not_replaced(self, plan: Plan, remedies: Remedies) -> list[Distribution]:
        planned = {package.name: package for package in plan.packages}
        is_conda_plan = has_conda_part(plan)
        return [
            installed
            for installed in remedies.replace
            if not any(name in planned and not planned[name].kept for name in remedies.instead.get(installed.name, ()))
            if (
                self._is_no_better(planned[installed.name], installed)
                if installed.name in planned
                else installed.name not in plan.removed and not (installed.conda and is_conda_plan)
            )
        ]

    def _is_no_better(self, package: Package, installed: Distribution) -> bool:
        if package.kept or (package.record is None and self._is_same_wheel(package, installed)):
            return True
        # Of a package whose GPU code is optional, the solver accepts a build that cannot use the GPU, which is no gain.
        if not (self._inventory.wants_gpu and (installed.optional or installed.is_scanned)):
            return False
        if package.build is None:
            return installed.is_scanned and self._inventory.build_of(installed) is not None
        rules, targets = self._session.rules, self._inventory.targets
        return any(incompatibilities_of(package.build, target, rules) for target in targets)

    def _is_same_wheel(self, package: Package, installed: Distribution) -> bool:
        runtime = package.runtime
        own = self._inventory.runtime_of(installed) if installed.key else None
        return package.version == str(installed.version) and (not runtime or not own or runtime.agrees(own))

    def _attempt(self, roots: tuple[Root, ...], remedies: Remedies) -> Solved:
        if self._deadline and time.monotonic() > self._deadline:
            raise Fault("solving took too long")
        settings = self._settings_for(roots, remedies)
        plan, session = self._plan(roots, self._session.amended(**settings))
        if bounds := [root for root in broken_wheel_requirements(plan, self._inventory) if root not in roots]:
            return self._attempt((*roots, *bounds), remedies)
        planned = {package.name: package for package in plan.packages}
        if needed := sorted(remedies.remove & planned.keys()):
            raise Refusal(f"{needed[0]} has to go, but other packages cannot do without it")
        removed = {*plan.removed, *remedies.remove}
        # The installer takes two wheels of one version for the same, whatever they were built for.
        same_version = {
            installed.name
            for installed in remedies.replace
            if (new := planned.get(installed.name)) and not new.kept and new.version == str(installed.version)
        }
        reinstalled = sorted(same_version | (remedies.reinstall - removed))
        unplanned = [
            Package(name, str(installed.version), build=self._inventory.build_of(installed), kept=True)
            for name in reinstalled
            if name not in planned and (installed := self._inventory.named(name)) and not installed.conda
        ]
        is_one_backend = len({root.conda for root in roots}) == 1
        is_plain = roots and not unplanned and removed == set(plan.removed) and is_one_backend
        settings["reinstall_package"] = tuple(reinstalled)
        session = session.amended(reinstall_package=tuple(reinstalled))
        plan = replace(plan, packages=(*plan.packages, *unplanned), removed=tuple(sorted(removed)))
        return Solved(self._with_reinstalls(plan, session), session, roots, settings if is_plain else None)

    def _settings_for(self, roots: tuple[Root, ...], remedies: Remedies) -> dict[str, Any]:
        environment = self._inventory.environment
        settings: dict[str, Any] = {} if all(root.conda for root in roots) else {"only_binary": (":all:",)}
        # A saved target names its machine's Python, which need not be the environment's.
        if environment.python:
            own = replace(self._inventory.targets[0], **python_fields(None, environment.python)[0]).python_minor
            if any(target.python_minor != own for target in self._inventory.targets):
                settings["python"] = own
        if environment.is_conda:
            settings["backend"] = "conda" if any(root.conda for root in roots) else "pip"
        runtime = None if self._session.settings.runtime else remedies.runtime or self._own_runtime
        if runtime and (runtime.release or runtime.kind == "cpu"):
            settings[runtime.kind] = runtime.number if runtime.release else True
        return settings

    def _plan(self, roots: tuple[Root, ...], session: Session) -> tuple[Plan, Session]:
        environment = self._inventory.environment
        if not roots:
            targets = choose_targets(session.detector, python=environment.python)
            return Plan(targets, self._inventory.runtime, ()), session.with_pip_config()
        on_conda = any(root.conda for root in roots)
        inputs = Inputs(tuple(str(root) for root in roots if root.conda == on_conda))
        with tempfile.TemporaryDirectory() as folder:
            if for_pip := [str(root) for root in roots if root.conda != on_conda]:
                # The conda back end takes names for its own packages, and a file's lines for pip's.
                inputs = replace(inputs, files=(Path(folder, "requirements.txt"),))
                inputs.files[0].write_text("\n".join(for_pip), encoding="utf-8")
            request, session = planning.make_request(inputs, session, command="install", environment=environment)
            try:
                return planning.solve(replace(request, may_refresh=False), session, ways_out=False), session
            except Unreachable as error:
                if any(reason.code == "unreachable" for reason in error.reasons):
                    raise _Undecided(str(error), error.reasons) from error
                raise

    def _with_reinstalls(self, plan: Plan, session: Session) -> Plan:
        try:
            plan = with_reinstalls(plan, self._inventory.environment, session.settings, session.installer)
        except Unreachable:
            raise
        except Fault as fault:
            raise Refusal(str(fault)) from fault
        for package in plan.packages:
            if package.name in session.settings.reinstall_package and (package.kept or package.needs_building):
                raise Refusal(f"{package.name} {package.version} is not a wheel from an index, so install it again")
        for name in plan.removed:
            if (installed := self._inventory.named(name)) and installed.conda:
                raise Refusal(f"{installed} has to go, and conda installed it")
        return plan


class _Undecided(Unreachable):
    """Nothing fits, as far as can be told while a vendor's index is down. Another request may still solve."""
