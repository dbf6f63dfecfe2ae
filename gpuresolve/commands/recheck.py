"""Holds a plan against what its wheels turn out to contain, once they are unpacked and before they are installed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.version import Version

from gpuresolve.binary.loader_path import LoaderPath
from gpuresolve.compat.policy import Policy
from gpuresolve.fetch.inspection import Inspection, Inspector
from gpuresolve.fetch.session import Session
from gpuresolve.host.environment import Environment
from gpuresolve.installer.reinstall import names_to_reinstall
from gpuresolve.installer.scanning import loaded_facts, scan_wheel
from gpuresolve.installer.wheels import fetch_ahead
from gpuresolve.lock.validate import validate
from gpuresolve.model.build import CPU
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.model.plan import Plan
from gpuresolve.rules.libraries import library_of
from gpuresolve.util.errors import Cause, Refusal


class NewFacts(Exception):
    """The scan showed something that the solver did not know, so the request must be solved again."""


class Recheck:
    """One for each install. It remembers which wheels have been news, so that solving again comes to an end."""

    def __init__(self, environment: Environment, session: Session, *, can_solve_again: bool) -> None:
        self._environment, self._session, self._can_solve_again = environment, session, can_solve_again
        self._inspector = Inspector(session)
        self._seen: set[tuple[str, str]] = set()
        #: Whether a wheel of the last plan has GPU code or needs torch, whatever the plan says of it.
        self.found_gpu_code = False

    def check(self, plan: Plan) -> None:
        """Raises NewFacts, or a Refusal for a plan that cannot be made again. Unbuilt sources are left out."""
        session = self._session
        reinstall = names_to_reinstall(plan, session.settings)
        wheels = fetch_ahead(plan, self._environment, session.store, session.rules, reinstall=reinstall)
        inspections = {package.name: scan_wheel(package, wheel, plan, self._inspector) for package, wheel in wheels}
        facts = {name: facts for name, facts in loaded_facts(inspections, plan).items() if _has_needs(facts)}
        self.found_gpu_code = bool(facts)
        if not self._can_solve_again:
            self._refuse_if_unfit(plan, facts, inspections)
            return
        news = {
            (package.name, wheel.sha256): package
            for package, wheel in wheels
            if package.name in facts and package.build != facts[package.name].build
        }
        if names := [f"{package.name} {package.version}" for key, package in news.items() if key not in self._seen]:
            self._seen.update(news)
            raise NewFacts(", ".join(names))

    def _refuse_if_unfit(self, plan: Plan, facts: Mapping[str, BuildFacts], scanned: Mapping[str, Inspection]) -> None:
        rules, policy = self._session.rules, Policy(self._session.rules, (*plan.allowed, *self._session.settings.allow))
        needing_gpu = {name: wheel for name, wheel in facts.items() if wheel.linkage and wheel.linkage.links}
        measured = tuple(
            replace(package, build=needing_gpu[package.name].build)
            for package in plan.packages
            if package.name in needing_gpu and needing_gpu[package.name].has_gpu_code
        )
        causes = []
        if not plan.on_cpu and any(target.gpus for target in plan.targets):
            causes += validate(replace(plan, packages=measured, runtime=None), plan.targets, rules).causes
            causes += self._unsupplied(plan, needing_gpu, scanned)
        causes += self._torch_mismatches(plan, facts)
        keys = {package.name: (library_of(package.name, rules) or [None])[0] for package in plan.packages}
        if causes := [
            cause for cause in causes if not policy.allows(cause.package or "", keys.get(cause.package or ""))
        ]:
            headline = "the locked wheels would not work here, as their binaries show; make the lock again"
            raise Refusal(headline, list(dict.fromkeys(causes)))

    def _unsupplied(
        self, plan: Plan, facts: Mapping[str, BuildFacts], scanned: Mapping[str, Inspection]
    ) -> Iterator[Cause]:
        """Sonames that a wheel could supply, and that neither the plan, the environment nor this machine has."""
        if plan.partial or any(package.record is not None for package in plan.packages):
            return
        linkages = [inspection.facts.linkage for inspection in scanned.values() if inspection.facts]
        present = {package.name for package in plan.packages} | {d.name for d in self._environment.installed()}
        for package in plan.packages:
            linkage = facts[package.name].linkage if package.name in facts else None
            for soname in linkage.requires if linkage else ():
                suppliers = self._session.index.suppliers(soname, plan.targets[0].platform, self._session.rules)
                is_held = any(holder and holder.holds(soname) for holder in linkages)
                # A torch that is installed already may hold its own copy.
                is_held |= "torch" in present and "torch" not in scanned
                if suppliers and not (is_held or present & suppliers.keys() or LoaderPath().find(soname)):
                    text = f"{package.name} {package.version} needs {soname}, and the lock lacks {min(suppliers)}."
                    yield Cause("missing-library", text, package.name)

    def _torch_mismatches(self, plan: Plan, facts: Mapping[str, BuildFacts]) -> Iterator[Cause]:
        torch = next((package for package in plan.packages if package.name == "torch" and not package.kept), None)
        for package in plan.packages if torch and torch.file and torch.direct is None else ():
            linkage = facts[package.name].linkage if package.name in facts else None
            if torch and linkage and linkage.torch_symbols and not linkage.torch_is_optional:
                exports = self._session.index.torch_exports
                match = exports.match(linkage.torch_symbols, Version(torch.version), plan.targets[0].platform)
                if match.loads is False:
                    text = f"{package.name} {package.version} needs symbols that torch {torch.version} lacks."
                    yield Cause("missing-torch-symbols", text, package.name)


def _has_needs(facts: BuildFacts) -> bool:
    return facts.build.runtime not in (None, CPU) or bool(facts.linkage and facts.linkage.torch_symbols)
