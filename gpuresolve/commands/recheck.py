"""Checks a plan against the contents of its packages, after they are unpacked and before they are installed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.version import Version

from gpuresolve.binary.loader_path import LoaderPath
from gpuresolve.commands.session import Session
from gpuresolve.compat.gpu_use import gpu_is_optional, needs_torch
from gpuresolve.compat.incompatibilities import Incompatibility, MissingSoname
from gpuresolve.compat.policy import Policy
from gpuresolve.compat.torch_symbols import comparable_symbols, incompatibility_in, match_indexed
from gpuresolve.fetch.cache.unpacked import Unpacked
from gpuresolve.fetch.inspection import Inspection, scan_key
from gpuresolve.host.environment import Environment
from gpuresolve.installer.reinstall import names_to_reinstall
from gpuresolve.installer.scanning import loaded_facts, scan_wheel
from gpuresolve.installer.wheels import wheels_to_add
from gpuresolve.lock.validate import validate
from gpuresolve.model.linkage import BuildFacts, Linkage
from gpuresolve.model.plan import Artifact, Package, Plan, has_conda_part
from gpuresolve.rules.libraries import key_of, rule_of
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Cause


class NewFacts(Exception):
    """The scan showed something that the solver did not know, so the request must be solved again."""


class Recheck:
    """Scans the packages of one install, and keeps the results for the steps after it."""

    def __init__(self, environment: Environment, session: Session, *, can_solve_again: bool) -> None:
        self._environment, self._session, self._can_solve_again = environment, session, can_solve_again
        self._inspector = session.inspector()
        self._inspections: dict[str, Inspection] = {}
        #: The wheels of the last plan that was checked.
        self.fetched: dict[Artifact, Unpacked] = {}

    def check(self, plan: Plan, built: Plan | None = None) -> None:
        """Raises NewFacts, or a Refusal if the plan cannot be made again. `built` has wheels for its sources."""
        session, reinstall = self._session, names_to_reinstall(plan, self._session.settings)
        packages = wheels_to_add(built or plan, self._environment, session.rules, reinstall=reinstall)
        self._inspections = {}

        def scan(file: Artifact, wheel: Unpacked) -> None:
            self._inspections[packages[file].name] = scan_wheel(packages[file], wheel, plan, self._inspector)

        self.fetched = dict(zip(packages, session.store.unpack_all(list(packages), scan), strict=True))
        if not self._can_solve_again:
            self._refuse_if_incompatible(self.with_scanned_facts(plan))
            return
        # Each file's facts are added to the session only once, so solving again cannot loop.
        new_facts = {
            scan_key(package.name, Version(package.version), package.file): inspection.facts
            for package in plan.packages
            if (inspection := self._inspection_of(package)) and inspection.facts and _has_new_facts(inspection, package)
        }
        if new_facts.keys() - session.scanned.keys():
            session.scanned.update(new_facts)
            raise NewFacts

    def check_conda(self, plan: Plan) -> None:
        """The same for the conda packages that the variant index lacks."""
        from gpuresolve.commands.conda_recheck import scan_unchecked

        scans = scan_unchecked(plan, self._session, self._inspector)
        if not any(scan.build.has_device_code for scan in scans):
            return
        if self._can_solve_again:
            raise NewFacts
        self._refuse_if_incompatible(self.with_scanned_facts(plan), "packages")

    def with_scanned_facts(self, plan: Plan) -> Plan:
        """The plan with the basis and the build that the last scan gave each of its packages."""
        facts = loaded_facts(self._inspections, plan)

        def amended(package: Package) -> Package:
            if package.record is not None:
                from gpuresolve.commands.conda_recheck import with_scan

                return with_scan(package, self._session)
            inspection, loaded = self._inspection_of(package), facts.get(package.name)
            if inspection is None or loaded is None or inspection.basis == "unchecked":
                return package
            package = replace(package, basis=inspection.basis, unchecked_reason=None)
            if not loaded.has_gpu_code:
                return package
            library = rule_of(package.name, self._session.rules)
            is_optional = package.gpu_is_optional or gpu_is_optional(package.name, loaded.linkage, library)
            return replace(package, build=loaded.build, gpu_is_optional=is_optional)

        return replace(plan, packages=tuple(map(amended, plan.packages)))

    def has_torch_extensions(self, plan: Plan) -> bool:
        return any(needs_torch(facts.linkage) for facts in loaded_facts(self._inspections, plan).values())

    def _inspection_of(self, package: Package) -> Inspection | None:
        return self._inspections.get(package.name) if package.record is None else None

    def _refuse_if_incompatible(self, plan: Plan, kind: str = "wheels") -> None:
        """Packages that were not scanned have been validated already, and pass again."""
        rules, facts = self._session.rules, loaded_facts(self._inspections, plan)
        validation, policy = validate(plan, plan.targets, rules), Policy(rules, plan.allowed)
        causes, warnings = validation.causes, validation.warnings
        for package in plan.packages:
            if self._inspection_of(package) and package.name in facts and (linkage := facts[package.name].linkage):
                key = key_of(package.name, rules)
                subject = f"{package.name} {package.version}"
                for reason in (
                    *self._missing_libraries(linkage, plan, facts),
                    *self._torch_mismatch(package, linkage, plan),
                ):
                    decision = policy.decide(package.name, key, [reason], runs_on_cpu=package.gpu_is_optional)
                    warnings += decision.warnings(subject)
                    causes += [Cause(reason.code, f"{reason.about(subject)}.", package.name)] * decision.is_rejected
        if causes:
            raise validation.refusal(f"the locked {kind} would not work, as their binaries show; make the lock again")
        for warning in dict.fromkeys(warning for warning in warnings if warning not in plan.warnings):
            self._session.reporter.warn(warning)

    def _missing_libraries(
        self, linkage: Linkage, plan: Plan, facts: Mapping[str, BuildFacts]
    ) -> Iterator[Incompatibility]:
        """Sonames that a wheel could supply, and that neither the plan, the environment nor this machine has."""
        has_conda = self._environment.is_conda or has_conda_part(plan)
        if not linkage.requires or plan.partial or has_conda or not any(target.gpus for target in plan.targets):
            return
        present = {package.name for package in plan.packages}
        present |= {distribution.name for distribution in self._environment.installed()}
        # A torch that was installed before may hold copies of its own. The check after the install will tell.
        if "torch" in present and "torch" not in facts and needs_torch(linkage):
            return
        for soname in linkage.requires:
            suppliers = self._session.index.suppliers(soname, plan.targets[0].platform, self._session.rules)
            holders = (wheel.linkage for wheel in facts.values() if wheel.linkage and wheel.linkage is not linkage)
            is_held = present & suppliers.keys() or any(holder.holds(soname) for holder in holders)
            if suppliers and not (is_held or LoaderPath().find(soname)):
                yield _NotLocked(soname, min(suppliers))

    def _torch_mismatch(self, extension: Package, linkage: Linkage, plan: Plan) -> Iterator[Incompatibility]:
        torch = next((package for package in plan.packages if package.name == "torch"), None)
        if needs_torch(linkage) and torch and torch.file and not torch.direct:
            symbols, version = comparable_symbols(linkage, extension.runtime), Version(torch.version)
            exports, platform = self._session.index.torch_exports, plan.targets[0].platform
            match = match_indexed(symbols, version, platform, exports, self._session.rules)
            yield from filter(None, [incompatibility_in(match, version)])


@dataclass(frozen=True)
class _NotLocked(MissingSoname):
    supplier: str

    def _predicate(self) -> tuple[str, str]:
        return "need", f"{self.soname}, and the lock lacks {self.supplier}, which supplies it"


def _has_new_facts(inspection: Inspection, package: Package) -> bool:
    facts = inspection.facts
    if facts is None or inspection.basis == "unchecked" or (package.basis == "measured" and not package.needs_building):
        return False
    linkage = facts.linkage or Linkage()
    if not (facts.has_gpu_code or linkage.torch_symbols):
        return False
    return facts.build != package.build or bool(linkage.requires or linkage.torch_symbols)
