"""Brings the environments of one lock to the same versions, wherever they can have them.

Each is first solved alone, which gives it the newest that runs there. Where they differ, those with the newer release
are solved again under a bound of the older one, until all meet. A step is kept only if it leaves fewer differences,
first among the requested packages, so a dependency is never aligned at the cost of the package that brings it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.lock.load import versions_of
from gpuresolve.lock.validate import library_in
from gpuresolve.model.plan import Package, Plan
from gpuresolve.rules.libraries import is_runtime_part
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import Refusal

#: How many releases are tried in search of one that all environments have.
MAX_STEPS = 6

Versions = Mapping[str, Version]
#: Solves the environment of a plan again, with these as the newest versions allowed.
SolveUnder = Callable[[Plan, Versions], Plan]


def shared_versions(plan: Plan, rules: Rules) -> dict[str, Version]:
    """The versions that a team should have in common, without labels such as `+cu128`.

    Left out is what follows from the machine: the libraries of a GPU runtime, and conda's system libraries.
    """
    versions = versions_of(package for package in plan.packages if _is_shared(package, rules))
    return {name: Version(version.public) for name, version in versions.items()}


def differences(plans: Sequence[Plan], rules: Rules) -> dict[str, set[Version]]:
    """The packages that have several versions. Requested ones come first, and then those that more others need."""
    versions: dict[str, set[Version]] = {}
    for plan in plans:
        for name, version in shared_versions(plan, rules).items():
            versions.setdefault(name, set()).add(version)
    requested = _requested(plans)
    needed = [name for plan in plans for package in plan.packages for name in package.dependencies]
    names = sorted(versions, key=lambda name: (name not in requested, needed.count(name), name))
    return {name: versions[name] for name in names if len(versions[name]) > 1}


def _is_shared(package: Package, rules: Rules) -> bool:
    if package.local or package.direct or package.name == "python":
        return False
    if known := library_in(package, rules):
        return known[1].is_framework_or_extension or "none" in known[1].distributions.values()
    if package.record is not None:
        return package.requested or "python" in package.dependencies
    return not is_runtime_part(package.name, rules)


def _requested(plans: Sequence[Plan]) -> set[str]:
    return {canonicalize_name(package.name) for plan in plans for package in plan.packages if package.requested}


class Alignment:
    def __init__(self, plans: Sequence[Plan], solve: SolveUnder, rules: Rules) -> None:
        self.plans, self._solve, self._rules = list(plans), solve, rules
        self._requested = _requested(plans)
        #: For each environment, the bounds of the steps that were kept.
        self._bounds: list[dict[str, Version]] = [{} for _ in plans]

    def run(self) -> list[Plan]:
        everyone = range(len(self.plans))
        # One step usually settles everything.
        if len(names := differences(self.plans, self._rules)) > 1:
            self._try(names, everyone)
        tried: set[str] = set()
        while name := next((name for name in differences(self.plans, self._rules) if name not in tried), None):
            tried.add(name)
            versions = self._versions(self.plans, name, everyone)
            # If all cannot meet, those with the oldest release are left behind and the rest try again.
            for oldest in sorted(set(versions.values()))[:-1]:
                if self._try([name], [position for position in versions if versions[position] >= oldest]):
                    break
        return self.plans

    def _try(self, names: Collection[str], positions: Sequence[int]) -> bool:
        plans, bounds = list(self.plans), [dict(bound) for bound in self._bounds]
        for _ in range(MAX_STEPS):
            behind = self._tighten(bounds, plans, names, positions)
            if not behind:
                is_better = self._cost(plans) < self._cost(self.plans) and _builds(plans) <= _builds(self.plans)
                if is_better:
                    self.plans, self._bounds = plans, bounds
                return is_better
            try:
                for position in behind:
                    plans[position] = self._solve(plans[position], bounds[position])
            except Refusal:
                break
        return False

    def _tighten(
        self, bounds: list[dict[str, Version]], plans: Sequence[Plan], names: Collection[str], positions: Sequence[int]
    ) -> set[int]:
        """Bound each name by its oldest version. Returns the positions of the plans that break the new bounds."""
        broken = set()
        for name in names:
            versions = self._versions(plans, name, positions)
            for position, version in versions.items():
                bounds[position][name] = min(versions.values())
                broken |= {position} if version > bounds[position][name] else set()
        return broken

    def _versions(self, plans: Sequence[Plan], name: str, positions: Sequence[int]) -> dict[int, Version]:
        versions = ((position, shared_versions(plans[position], self._rules).get(name)) for position in positions)
        return {position: version for position, version in versions if version}

    def _cost(self, plans: Sequence[Plan]) -> tuple[int, int]:
        """How many versions there are too many: of the requested packages, and of all."""
        extra = {name: len(versions) - 1 for name, versions in differences(plans, self._rules).items()}
        return sum(extra.get(name, 0) for name in self._requested), sum(extra.values())


def _builds(plans: Sequence[Plan]) -> int:
    """Counts the source builds, since a shared version is not worth building from source."""
    return sum(package.needs_building for plan in plans for package in plan.packages)
