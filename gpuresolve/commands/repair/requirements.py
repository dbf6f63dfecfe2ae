"""From the remedies of several findings to the requests that may repair them all, the least disturbing first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.model.build import Runtime
from gpuresolve.model.plan import Plan
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class Root:
    """A requirement that is given to the solver."""

    #: A package's or a library's name, or a whole requirement.
    name: str
    conda: bool
    specifier: str = ""
    #: The package that it stands for.
    installed: Distribution | None = None

    def __str__(self) -> str:
        return self.name + self.specifier

    def narrowed(self, clause: str) -> "Root":
        return replace(self, specifier=f"{self.specifier},{clause}" if self.specifier else clause)


class Remedies:
    """The remedies of several findings, taken together."""

    def __init__(self, findings: Sequence[Finding], inventory: Inventory) -> None:
        self._inventory = inventory
        remedies = [finding.remedy for finding in findings if finding.remedy]
        self.remove = {name for remedy in remedies for name in remedy.remove}
        self.reinstall = {name for remedy in remedies for name in remedy.reinstall} - self.remove
        self.preload = {name for remedy in remedies for name in remedy.preload}
        self.replace = self._installed([name for remedy in remedies for name in remedy.replace])
        #: For a package to be replaced, those whose replacement would do as well.
        self.instead = {name: remedy.keep for remedy in remedies if remedy.either for name in remedy.replace}
        for name in (name for remedy in remedies if not remedy.either for name in remedy.replace):
            self.instead.pop(name, None)
        self._keep = self._installed([name for remedy in remedies for name in (*remedy.keep, *remedy.preload)])
        self._added = [Root(text, remedy.conda) for remedy in remedies for text in remedy.add]
        # A conda solve covers the whole prefix, so it needs only to be told of the package.
        self._added += [Root(name, True) for remedy in remedies if remedy.conda for name in remedy.reinstall]
        #: A warning is no reason to move a package that is not at fault.
        self._has_error = any(finding.severity == "error" for finding in findings)
        runtimes = [remedy.runtime for remedy in remedies if remedy.runtime]
        self.runtime: Runtime | None = None
        if runtimes and not any(package.role == "framework" for package in self.replace):
            self.runtime = runtimes[0] if len(set(runtimes)) == 1 else runtimes[0].line

    def requests(self) -> Iterator[tuple[Root, ...]]:
        """In the order to try: other builds, then other releases of the faulty packages, then of their dependents."""
        top_level = [dependent for package in (*self.replace, *self._keep) for dependent in self._top_level(package)]
        top_level = sorted(dict.fromkeys(top_level), key=lambda package: package.role != "framework")
        movable = [set(), set(self.replace), *([set(top_level)] if self._has_error else [])]
        requests = (
            tuple(dict.fromkeys([*(self.root_for(package, package in free) for package in top_level), *self._added]))
            for free in movable
        )
        yield from dict.fromkeys(requests)

    def root_for(self, package: Distribution, is_free: bool) -> Root:
        """A framework is asked for by its library's name, which brings its GPU plug-in and its libraries."""
        keys = (
            key for key, framework in self._inventory.frameworks.items() if framework is package and not package.key
        )
        specifier = "" if is_free and not is_users_own(package) else f"=={package.version.public}"
        return Root(next(keys, package.request), package.conda, specifier, package)

    def _installed(self, names: list[str]) -> list[Distribution]:
        return [package for name in dict.fromkeys(names) if (package := self._inventory.named(name))]

    def _top_level(self, package: Distribution, below: frozenset[str] = frozenset()) -> list[Distribution]:
        """A library's dependents choose its build, so they are asked for in its place."""
        if package.name in self.remove:
            return []
        if is_imported(package) or package.name in below:
            return [package]
        dependents = dependents_of(package.name, self._inventory)
        top_level = [dependent for user in dependents for dependent in self._top_level(user, below | {package.name})]
        return top_level or [package]


def is_imported(package: Distribution) -> bool:
    """Whether people ask for it in its own right, rather than get it as a library of something else."""
    return package.library is None or package.is_framework_or_extension or package.is_scanned


def is_users_own(package: Distribution) -> bool:
    """It came from a folder, a repository or a URL, so an index's package of that name may be a stranger's."""
    return not (package.key or package.conda) and (package.info / "direct_url.json").is_file()


def dependents_of(name: str, inventory: Inventory) -> list[Distribution]:
    return [package for package in inventory.distributions if package.name != name and package.requirement_on(name)]


def broken_wheel_requirements(plan: Plan, inventory: Inventory) -> list[Root]:
    """What pip's packages require of conda's and would no longer get. conda's solver does not know of them."""
    incoming = [package for package in plan.packages if package.record is not None and not package.kept]
    if not incoming:
        return []
    from gpuresolve.fetch.conda.records import restore, version_of
    from gpuresolve.resolver.conda.pip_part import distributions_in

    old = {installed.name: installed.version for installed in inventory.environment.installed()}
    new = {
        name: version_of(record) for record in restore(incoming) for name in distributions_in(record, inventory.rules)
    }
    changing = {package.name for package in plan.packages if not package.kept}
    return [
        Root(name, False, str(requirement.specifier))
        for wheel in inventory.distributions
        if not wheel.conda and wheel.name not in changing
        for name in sorted(new.keys() & old.keys())
        if (requirement := wheel.requirement_on(name))
        if old[name] in requirement.specifier and new[name] not in requirement.specifier
    ]


def ceilings(installed: Version, newest: Version) -> list[str]:
    """Upper bounds that admit one more series each, from the installed release's up to just below the newest."""
    if installed.major == newest.major:
        return [f"<{installed.major}.{minor + 1}" for minor in range(installed.minor, newest.minor)]
    return [f"<{major + 1}" for major in range(installed.major, newest.major)]
