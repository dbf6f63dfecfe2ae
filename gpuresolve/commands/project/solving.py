"""Solves a project for each of its targets, and finds which extras and groups need which packages."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement

from gpuresolve.commands import planning
from gpuresolve.commands.project.alignment import Alignment, Versions, differences, shared_versions
from gpuresolve.commands.project.layout import Project
from gpuresolve.commands.project.memory import Machines
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import for_targets, merged, without_python
from gpuresolve.host.detect.system import host_fields
from gpuresolve.host.targets import choose_targets
from gpuresolve.lock.load import Lock, versions_in, versions_of
from gpuresolve.lock.universal import LockedEnvironment, Selection
from gpuresolve.lock.validate import library_in, validate
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Request
from gpuresolve.model.target import Target, kinds_in
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.rules.libraries import provided_name
from gpuresolve.util.errors import Cause, Refusal
from gpuresolve.util.graphs import reachable
from gpuresolve.util.reporter import Reporter


class ProjectSolver:
    def __init__(self, project: Project, machines: Machines, earlier: Lock | None, session: Session) -> None:
        self._project, self._tags, self._rules = project, tuple(machines), session.rules
        self._machines, self._session = machines, session
        self._earlier = earlier.environments() if earlier else []
        #: For the targets of each plan that was made, the tags that they came from. conda changes a target's Python.
        self._tags_of: dict[tuple[Target, ...], tuple[str, ...]] = {}

    def environments(self) -> list[LockedEnvironment]:
        plans = [self._solve_alone(tag) for tag in self._tags]
        if len(plans) > 1:
            plans = merged(Alignment(plans, self._solve_with_bounds, self._rules).run(), self._solve_together)
        return [LockedEnvironment(plan, self._optional(plan)) for plan in plans]

    def _solve_alone(self, tag: str) -> Plan:
        request, session = self._request((tag,), self._project.optional)
        if (earlier := self._nearest_earlier(request.targets[0])) and not session.settings.upgrade:
            request = replace(request, preferred=versions_in(earlier))
        target = request.targets[0]
        header = earlier.header if earlier else None
        locked = tuple(entry.library for entry in header.local) if header and str(target) in header.targets else ()
        if session.settings.local != "never":
            request = replace(request, targets=(replace(target, local=self._machines[tag] or locked),))
        try:
            plan = planning.solve(request, session)
        except Refusal as refusal:
            if len(self._tags) > 1:
                refusal.reasons += (Cause("target", f"This is for the target {tag}."),)
            if self._project.optional:
                advice = "All extras and groups are locked together; --extra, --group or -r pyproject.toml lock fewer."
                refusal.reasons += (Cause("all-groups", advice),)
            raise
        self._tags_of[plan.targets] = (tag,)
        return plan

    def _nearest_earlier(self, target: Target) -> Lock | None:
        """The environment of the earlier lock whose versions a target keeps. A new target takes a similar one's."""
        words = set(str(target).split("-"))

        def similarity(lock: Lock) -> int:
            return max(len(words & set(tag.split("-"))) for tag in lock.header.targets) if lock.header else 0

        return self._locked_for(str(target)) or max(self._earlier, key=similarity, default=None)

    def _locked_for(self, *tags: str) -> Lock | None:
        """The earlier environment that serves one of these. A conda project's own tags leave the Python out."""
        for lock in self._earlier:
            served = lock.header.targets if lock.header else ()
            if not {*served, *map(without_python, served)}.isdisjoint(tags):
                return lock
        return None

    def _request(self, tags: tuple[str, ...], selection: Selection, *, quiet: bool = False) -> tuple[Request, Session]:
        session = for_targets(self._session, tags).reporting_to(Reporter() if quiet else self._session.reporter)
        targets = choose_targets(session.detector)
        if len(self._tags) > 1:
            # `--cuda` is for the machines with that vendor's GPUs, and not for a colleague's laptop.
            session = session.amended(**{kind: None for kind in VENDOR_NAMES if kind not in kinds_in(targets)})
        # A way out for one machine or one group must not be offered as a command that locks only that.
        command = "lock" if len(self._tags) == 1 and not self._project.optional else "resolve"
        inputs = self._project.with_selection(selection)
        request, session = planning.make_request(inputs, session, command=command, for_lock=True, targets=targets)
        earlier = self._locked_for(*tags) or self._nearest_earlier(targets[0])
        if earlier and not self._session.settings.upgrade:
            request = replace(request, preferred_files=earlier.conda_filenames)
        host = host_fields()
        is_like_here = all(targets[0].get(name) == host.get(name) for name in ("os", "cpu", "glibc"))
        if is_like_here and not self._session.settings.target and session.settings.backend != "conda":
            # As in `resolve`, a package with no wheel that fits is built from source only for this kind of machine.
            session = session.amended(target=())
        return request, session

    def _solve_again(self, plans: Sequence[Plan], selection: Selection, preferred: Versions, bounds: Versions) -> Plan:
        """Solve for the targets of these plans. It reads only what the first solves fetched, and says nothing."""
        tags = tuple(tag for plan in plans for tag in self._tags_of[plan.targets])
        request, session = self._request(tags, selection, quiet=True)
        local = {str(target): target.local for plan in plans for target in plan.targets}
        from_source = {package.name for package in plans[0].packages if package.needs_building}
        wheels_only = (*session.settings.only_binary, *(name for name in bounds if name not in from_source))
        request = replace(
            request,
            targets=tuple(replace(target, local=local.get(str(target), ())) for target in request.targets),
            preferred=preferred,
            constraints=(*request.constraints, *(Requirement(f"{name}<={bound}") for name, bound in bounds.items())),
            may_refresh=False,
        )
        session = session.amended(upgrade=False, upgrade_package=(), only_binary=wheels_only)
        plan = planning.solve(request, session, ways_out=False)
        self._tags_of[plan.targets] = tags
        return plan

    def _solve_with_bounds(self, plan: Plan, bounds: Versions) -> Plan:
        """Everything else keeps its version, except that a GPU package which moves may take another runtime."""
        shared = shared_versions(plan, self._rules)
        moving = {name for name, bound in bounds.items() if shared.get(name, bound) > bound}
        moves_gpu = any(package.name in moving and library_in(package, self._rules) for package in plan.packages)
        preferred = {**(shared if moves_gpu else versions_of(plan.packages)), **bounds}
        return self._solve_again([plan], self._project.optional, preferred, bounds)

    def _solve_together(self, first: Plan, second: Plan) -> Plan | None:
        """One environment for the machines of both plans, if one serves them and nobody gets an older release."""
        targets = (*first.targets, *second.targets)
        if (first.packages, first.runtime, first.on_cpu) == (second.packages, second.runtime, second.on_cpu):
            self._tags_of[targets] = (*self._tags_of[first.targets], *self._tags_of[second.targets])
            return replace(first, targets=targets, warnings=tuple(dict.fromkeys((*first.warnings, *second.warnings))))
        if kinds_in(first.targets) != kinds_in(second.targets) or differences([first, second], self._rules):
            return None
        # What one of them has is preferred if it runs on both, so that a lock stays as it is when it is made again.
        for existing in (first, second):
            if not validate(existing, targets, self._rules).mismatch:
                with suppress(Refusal):
                    joint = self._solve_again(
                        [first, second], self._project.optional, versions_of(existing.packages), {}
                    )
                    is_same = shared_versions(joint, self._rules) == shared_versions(existing, self._rules)
                    if is_same and not self._disturbs(joint, first, second):
                        return joint
        return None

    def _disturbs(self, joint: Plan, *plans: Plan) -> bool:
        """Whether joining would change, other than in GPU builds, the conda packages of an environment of the lock."""
        first, second = (self._locked_for(*map(str, plan.targets)) for plan in plans)
        if first is second or self._session.settings.upgrade:
            return False
        files = {package.name: package.file for package in joint.packages}
        return any(
            package.record and not package.build and files.get(package.name, package.file) != package.file
            for plan, locked in zip(plans, (first, second), strict=True)
            if locked
            for package in plan.packages
        )

    def _optional(self, plan: Plan) -> dict[str, Selection]:
        """Each selection is solved with the plan's versions, since a group may also ask for a dependency's extra."""
        if not self._project.optional:
            return {}
        always = self._needed(plan, Selection())
        optional: dict[str, Selection] = {}
        for selection in self._project.optional.each().values():
            for name in self._needed(plan, selection) - always:
                optional[name] = optional.get(name, Selection()) | selection
        return optional

    def _needed(self, plan: Plan, selection: Selection) -> set[str]:
        if not self._project.with_selection(selection).arguments:
            return set()
        part = self._solve_again([plan], selection, versions_of(plan.packages), {})
        packages = {package.name: package for package in plan.packages}
        names = {package.name for package in part.packages}
        if names <= packages.keys() and versions_of(part.packages).items() <= versions_of(plan.packages).items():
            return names
        # The whole project made other choices, such as a substitute that an extra asks for. Its graph is followed.
        roots = {name for name in packages if name in names or provided_name(name, self._rules) in names}
        return set(reachable(roots, lambda name: packages[name].dependencies if name in packages else ()))
