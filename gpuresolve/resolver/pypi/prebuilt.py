"""Replaces a source in a solution with the project's own wheel for the same torch, runtime and Python.

Where such a wheel is depends on the rest of the solution. So the request is solved first, and then again with the
wheel as the package's only file and its framework pinned. The wheel is judged there like any other.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.fetch.pypi.prebuilt import PrebuiltWheels
from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.model.build import Runtime
from gpuresolve.model.format_control import format_control
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, Requirement
from gpuresolve.resolver.pypi.runtimes import best_solution
from gpuresolve.resolver.pypi.solver import Failure, RootRequirements, Solution, Solver
from gpuresolve.resolver.pypi.source_builds import is_cpu_wheel
from gpuresolve.rules.source_builds import FRAMEWORKS, recipe_for
from gpuresolve.rules.vendor_indexes import Prebuilt
from gpuresolve.util.files import text_or_nothing

#: How many earlier minor releases of a framework are looked at, to tell the user which has a prebuilt wheel.
_EARLIER_RELEASES = 10


def solve_preferring_prebuilt(catalog: Catalog, roots: RootRequirements) -> Solution | list[Failure]:
    catalog.replacements.clear()
    sourceless = [root for root in roots.requested if _has_no_usable_source(canonicalize_name(root.name), catalog)]
    frameworks = _frameworks((canonicalize_name(root.name) for root in sourceless), catalog)
    others = [root for root in roots.requested if root not in sourceless]
    requested = (*others, *map(PackagingRequirement, frameworks))
    result = best_solution(catalog, replace(roots, requested=requested) if sourceless else roots)
    if not isinstance(result, Solution):
        return result
    search = _PrebuiltSearch(result)
    if sourceless and not search.add_missing(sourceless, roots):
        catalog.replacements.clear()
        return best_solution(catalog, roots)
    for name in sorted(result.chosen):
        search.try_replacing(name)
    return replace(search.solution, notes=(*search.solution.notes, *search.notes))


def _rules(name: str, catalog: Catalog) -> list[tuple[str, Prebuilt]]:
    """The rules that apply, with their vendors' keys. None does where the user has said which file to take."""
    vendors, request = catalog.indexes.vendors, catalog.request
    rules = [(key, rule) for key, vendor in vendors.items() for rule in vendor.prebuilt if name in rule.packages]
    if not rules or name in request.direct or name in request.hashes or catalog.indexes.sole_index(name):
        return []
    return [] if format_control(name, catalog.settings) == "no_binary" else rules


def _frameworks(names: Iterable[str], catalog: Catalog) -> set[str]:
    """What the prebuilt wheels of these packages are compiled against."""
    return {rule.framework for name in names for _, rule in _rules(name, catalog) if rule.framework}


def _has_no_usable_source(name: str, catalog: Catalog) -> bool:
    rules = _rules(name, catalog) if name not in catalog.installed else []
    is_forbidden = format_control(name, catalog.settings) == "only_binary"
    return any(rule.sole or is_forbidden for _, rule in rules)


class _PrebuiltSearch:
    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self._catalog, self._fork = solution.solver.catalog, solution.solver.fork
        self._wheels = PrebuiltWheels(self._catalog.indexes, refresh=self._catalog.settings.upgrade)
        self.notes: list[str] = []

    def add_missing(self, sourceless: Sequence[PackagingRequirement], roots: RootRequirements) -> bool:
        """Solve with packages that the first solve had to leave out. Returns whether all have a wheel that fits."""
        names = [str(canonicalize_name(root.name)) for root in sourceless]
        for name, root in zip(names, sourceless, strict=True):
            is_sole = any(rule.sole for _, rule in _rules(name, self._catalog))
            releases = () if is_sole else self._catalog.releases(name, None)
            newest = next((release.version for release in releases if release.version in root.specifier), None)
            if not (files := next(self._builds(name, newest), None)):
                return False
            self._catalog.replacements[name] = files
        return self._solve_again(names, roots)

    def try_replacing(self, name: str) -> None:
        catalog, candidate = self._catalog, self.solution.chosen.get(name)
        if candidate is None or candidate.direct or name in catalog.replacements:
            return
        if candidate.is_sdist and _rules(name, catalog):
            self._replace_source(candidate)
        elif is_cpu_wheel(candidate, catalog) and not self._fork.on_cpu:
            self._replace_cpu_wheel(candidate)

    def _replace_source(self, source: Candidate) -> None:
        title = self._catalog.indexes.vendors[_rules(source.name, self._catalog)[0][0]].title
        reason = None
        for files in self._builds(source.name, source.public):
            if self._try(source.name, files):
                self.notes.append(f"{source} comes prebuilt from {title}, so nothing is compiled for it")
                return
            reason = reason or self._why_not(source.name, files)
        if title in self._catalog.indexes.outages:
            return
        if reason:
            self.notes.append(f"the prebuilt {source} from {title} was passed over: {reason}")
        elif not self._fork.on_cpu:
            self.notes.append(f"{title} has no wheel of {source} for {self._conditions(source)}")

    def _replace_cpu_wheel(self, wheel: Candidate) -> None:
        """Build a CPU-only wheel's source for the GPU. A lock keeps the wheel, as its machines may lack a compiler."""
        catalog = self._catalog
        can_build = recipe_for(wheel.name, catalog.rules).gpu_build(wheel.version, self._fork.runtime)
        if can_build and not catalog.request.for_lock:
            releases = (release for release in catalog.releases(wheel.name, None) if release.version == wheel.public)
            if self._try(wheel.name, tuple(file for release in releases for file in release.files if file.is_source)):
                self.notes.append(
                    f"the wheel of {wheel} uses only the CPU, so its source is built; --cpu takes the wheel"
                )

    def _try(self, name: str, files: tuple[RemoteFile, ...]) -> bool:
        self._catalog.replacements[name] = files
        if files and self._solve_again([name], self.solution.solver.root_requirements):
            return True
        del self._catalog.replacements[name]
        return False

    def _solve_again(self, names: Sequence[str], roots: RootRequirements) -> bool:
        chosen = self.solution.chosen
        frameworks = _frameworks(names, self._catalog) & chosen.keys()
        pins = tuple(PackagingRequirement(f"{name}=={chosen[name].version}") for name in frameworks)
        solver = Solver(self._catalog, self._fork, replace(roots, constraints=roots.constraints + pins))
        result = solver.solve()
        if isinstance(result, Failure):
            if result.fault:
                for key, _ in _rules(names[0], self._catalog):
                    self._catalog.indexes.outages.setdefault(self._catalog.indexes.vendors[key].title, result.fault)
            return False
        # A pin without a label would admit another build of the framework.
        if any(result.chosen.get(name) != chosen[name] for name in frameworks):
            return False
        replaced = [result.chosen.get(name) for name in names]
        if not all(candidate and candidate.file and not candidate.falls_back_to_cpu for candidate in replaced):
            return False
        self.solution = result
        return True

    def _why_not(self, name: str, files: tuple[RemoteFile, ...]) -> str:
        self._catalog.replacements[name] = files
        try:
            checked = self.solution.solver.finder.all_builds(name, [Requirement(name)])
        finally:
            del self._catalog.replacements[name]
        reasons = (reason.about("it") for candidate in checked for reason in candidate.incompatibilities)
        return next(reasons, "it conflicts with the rest of the plan")

    def _conditions(self, source: Candidate) -> str:
        """What no wheel was found for, with the nearest release of the framework that has one."""
        python = f"Python {self._catalog.platform.python_minor}"
        names = sorted(_frameworks([source.name], self._catalog))
        framework = next((self.solution.chosen[name] for name in names if name in self.solution.chosen), None)
        if framework is None:
            return f"{self._fork.runtime.line.title} and {python}"
        conditions = f"{framework} and {python}"
        finder, major = self.solution.solver.finder, framework.version.major
        for minor in range(framework.version.minor - 1, -1, -1)[:_EARLIER_RELEASES]:
            pin = PackagingRequirement(f"{framework.name}=={major}.{minor}.*")
            earlier = finder.best(Requirement(framework.name, pin.specifier))
            if earlier and next(self._builds(source.name, source.public, earlier), None):
                return f"{conditions}; it has one for {pin}"
        return conditions

    def _builds(
        self, name: str, version: Version | None, framework: Candidate | None = None
    ) -> Iterator[tuple[RemoteFile, ...]]:
        """The files of each build that the platform can install, best first. With no version, those of all releases."""
        for key, rule in _rules(name, self._catalog):
            against = framework or self.solution.chosen.get(rule.framework or "")
            for runtime in self._runtimes(rule, against):
                if not rule.covers(version or Version("0"), runtime):
                    continue
                files = self._wheels.files(key, rule.filled(self._fields(name, version, runtime, against)), name)
                files = [file for file in files if version is None or file.version.partition("+")[0] == str(version)]
                if files and self._catalog.chooser.choose(files, ())[1] is None:
                    yield tuple(files)

    def _runtimes(self, rule: Prebuilt, framework: Candidate | None) -> list[Runtime]:
        if rule.framework:
            # A nightly or a container's own build exports other symbols than the release that it is named for.
            is_release = framework and not framework.version.is_prerelease
            return [framework.runtime] if is_release and framework and framework.runtime else []
        wanted = self._fork.wanted
        labelled = filter(None, map(Runtime.from_folder, rule.labels))
        runtimes = sorted(filter(wanted.line.agrees, labelled), key=lambda runtime: runtime.release, reverse=True)
        # A build that is newer than the plan's libraries or the driver may call what they lack, or bring newer PTX.
        chosen = self.solution.chosen
        libraries = (chosen[name].runtime for name in chosen if (part := self._catalog.library(name)) and part.exact)
        limits = [wanted, *libraries, *(target.cuda for target in self._catalog.request.targets)]
        exact = [limit.release for limit in limits if limit and len(limit.release) > 1]
        return [runtime for runtime in runtimes if all(runtime.release <= limit for limit in exact)]

    def _fields(
        self, name: str, version: Version | None, runtime: Runtime, framework: Candidate | None
    ) -> dict[str, str]:
        platform = self._catalog.platform
        fields = {
            "name": name,
            "file_name": name.replace("-", "_"),
            "version": str(version),
            "label": runtime.label,
            "major": runtime.line.number,
            "python": f"cp{platform.python_minor.replace('.', '')}",
            "platform": "win_amd64" if platform.os == "windows" else f"{platform.os}_{platform.cpu}",
        }
        if framework:
            fields["framework"] = f"{framework.version.major}.{framework.version.minor}"
            fields["abi"] = "TRUE" if self._has_cxx11_abi(framework) else "FALSE"
        return fields

    def _has_cxx11_abi(self, framework: Candidate) -> bool:
        rule = self._catalog.rules[FRAMEWORKS].get(framework.name)
        if rule is None:
            return True
        if rule.abi_stated_in and framework.installed and framework.installed.info:
            text = text_or_nothing(framework.installed.info.parent / rule.abi_stated_in)
            if stated := re.search(r"_GLIBCXX_USE_CXX11_ABI=([01])", text):
                return stated[1] == "1"
        return rule.has_cxx11_abi(framework.version, framework.runtime)
