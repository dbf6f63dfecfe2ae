"""A candidate's dependencies: those in its metadata, and those that the rules add."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as PackagingRequirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuresolve.compat import incompatibilities, unavailable
from gpuresolve.compat.gpu_use import needs_torch
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.fetch.pypi.metadata import Metadata
from gpuresolve.model.build import Runtime
from gpuresolve.requirements.stacks import rule_requirement
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.decisions import Decisions
from gpuresolve.resolver.pypi.model import Candidate, FilesOwner, FilesRequirement, Requirement, VirtualRequirement
from gpuresolve.resolver.pypi.mpi import mpi_requirements
from gpuresolve.resolver.pypi.names import Names
from gpuresolve.resolver.pypi.placeholders import placeholder
from gpuresolve.resolver.pypi.sonames import required_sonames, supplying
from gpuresolve.resolver.pypi.source_builds import implied_requirements
from gpuresolve.resolver.pypi.torch_extensions import TORCH, labelled_release, torch_requirement
from gpuresolve.resolver.pypi.variants import settle_markers
from gpuresolve.rules.libraries import Library
from gpuresolve.util.errors import Unreachable
from gpuresolve.util.lenient import lenient_requirement
from gpuresolve.util.requires_dist import EXTRA_TEST, applies, extras_in, requirement_name

_INVALID = (InvalidRequirement, InvalidVersion, UndefinedComparison, UndefinedEnvironmentName)
# Many releases have the same lines. The results are shared, so nobody may change them.
_parse = functools.lru_cache(maxsize=10_000)(lenient_requirement)


class Dependencies:
    def __init__(
        self,
        catalog: Catalog,
        names: Names,
        decisions: Decisions,
        partners: Collection[str] = (),
        left_out: Collection[str] = (),
    ) -> None:
        """`partners` are the keys of libraries on which a `partners` rule counts as a requirement.

        `left_out` are the `optional_parts` to do without.
        """
        self._left_out = left_out
        self._catalog, self._names, self._decisions, self._partners = catalog, names, decisions, partners
        self._known: dict[Candidate, list[Requirement]] = {}
        self._interned: dict[tuple[object, ...], Requirement] = {}
        #: Extras that bring a package's GPU support, by package.
        self.gpu_extras: defaultdict[str, frozenset[str]] = defaultdict(frozenset)

    def of(self, candidate: Candidate) -> list[Requirement]:
        if isinstance(candidate, FilesOwner):
            return []
        if candidate not in self._known:
            try:
                requirements = list(self._requirements(candidate))
            except _INVALID as error:
                requirements = [_ruled_out(candidate, unavailable.BadMetadata(str(error).splitlines()[0]))]
            except Unreachable:
                if not self._catalog.settings.offline:
                    raise
                requirements = [_ruled_out(candidate, unavailable.NotCached())]
            if self._decisions.is_allowed(candidate.name) or candidate.incompatibilities:
                is_allowed = bool(self._catalog.settings.allow)
                requirements = [replace(requirement, required_by_allowed=is_allowed) for requirement in requirements]
            if (library := self._catalog.library(candidate.name)) and library.exact and library.is_framework:
                requirements = [
                    replace(requirement, allows_any_minor=requirement.is_pin) for requirement in requirements
                ]
            self._known[candidate] = list(map(self._intern, requirements))
        return self._known[candidate]

    def _intern(self, requirement: Requirement) -> Requirement:
        """Requirements compare by identity, so all that say the same are made one object."""
        # `==1` and `==1.0` are equal but not printed alike, and equal candidates may differ in their facts.
        fields = vars(requirement) | {"specifier": str(requirement.specifier), "candidate": id(requirement.candidate)}
        return self._interned.setdefault((type(requirement), *fields.values()), requirement)

    def declared(self, candidate: Candidate, extra: str = "", *, overridden: bool = True) -> list[PackagingRequirement]:
        """The requirements in its metadata, as the overrides change them unless `overridden` is false."""
        key = "declared", candidate.name, candidate.version, candidate.key, extra, overridden
        return self._catalog.once(key, lambda: self._declared(candidate, extra, overridden))

    def _declared(self, candidate: Candidate, extra: str, overridden: bool) -> list[PackagingRequirement]:
        lines, wanted_extras = self._catalog.metadata(candidate).requires, (None, canonicalize_name(extra))
        # Most lines of a large package belong to extras, and parsing them all would dominate a warm resolve.
        wanted = (line for line in lines if _only_for(line) in wanted_extras)
        parsed = (_parse(settle_markers(line, *candidate.variant)) for line in wanted)
        requirements: list[PackagingRequirement] = []
        for requirement in parsed:
            overrides = self._catalog.request.overrides.get(_name(requirement)) if overridden else None
            # As in uv, an override replaces the marker too, except for what that says of extras.
            is_replaced = overrides is not None and "extra" not in str(requirement.marker)
            if is_replaced or applies(requirement, self._catalog.markers, extra):
                requirements += [requirement] if overrides is None else overrides
        return requirements

    def partners(self, candidate: Candidate) -> list[PackagingRequirement]:
        """The releases of other libraries that it can use, if those libraries are there."""
        library = self._catalog.library(candidate.name)
        clauses = library.partners if library else ()
        covering = (clause for clause in clauses if clause.covers(candidate.version, candidate.runtime))
        return [rule_requirement(text) for clause in covering for text in clause.requires]

    def brings_gpu_package(self, candidate: Candidate, extra: str) -> bool:
        try:
            brought = set(self.declared(candidate, extra)) - set(self.declared(candidate))
        except _INVALID:
            return False
        return any(self._catalog.library(_name(requirement)) for requirement in brought)

    def missing_extras(self, candidate: Candidate) -> list[str]:
        if candidate.stand_in or candidate.provided_by or not candidate.extras:
            return []
        return sorted(candidate.extras - _extras(self._catalog.metadata(candidate)))

    def _requirements(self, candidate: Candidate) -> Iterator[Requirement]:
        if candidate.provided_by:
            pin = Requirement(candidate.provided_by, SpecifierSet(f"=={candidate.version}"), candidate.extras)
            yield from self.with_bases([pin])
            return
        if reason := self._incompatibility(candidate):
            yield _ruled_out(candidate, reason)
            return
        if candidate.extras:
            yield _with_extras(candidate, frozenset())
            always = self.declared(candidate)
            of_extras = [parsed for extra in sorted(candidate.extras) for parsed in self.declared(candidate, extra)]
            requirements = [parsed for parsed in dict.fromkeys(of_extras) if parsed not in always]
            if (library := self._catalog.library(candidate.name)) and library.optional_parts:
                requirements = [parsed for parsed in requirements if _name(parsed) not in self._left_out]
        else:
            requirements = [*self.declared(candidate), *implied_requirements(candidate, self._catalog)]
            requirements += mpi_requirements(candidate, self._catalog)
            library = self._catalog.library(candidate.name)
            if library and not (candidate.installed and candidate.installed.fixed):
                yield from self._from_rules(candidate, library)
                added = () if candidate.stand_in else library.added(candidate.version, candidate.runtime)
                # If the metadata limits the framework's version, that replaces the limit in the rules.
                stated = {declared.name for declared in requirements if declared.specifier} & {library.follows}
                stated -= self._catalog.request.overrides.keys()
                from_rules = (rule for rule in map(rule_requirement, added) if rule.name not in stated)
                requirements += [rule for rule in from_rules if applies(rule, self._catalog.markers)]
                requirements += [partner for partner in self.partners(candidate) if partner.name in self._partners]
            yield from self._from_binaries(candidate, requirements)
        unused = _unused_parts(requirements, self._decisions.fork.runtime)
        if candidate.gpu_is_optional and (candidate.build is None or candidate.falls_back_to_cpu):
            unused |= {name for name in map(_name, requirements) if self._is_vendor_library(name)}
        for parsed in requirements:
            for requirement in self.with_bases(self._names.requirements(parsed, parent=candidate.name)):
                if requirement.name != candidate.name:
                    yield replace(requirement, unused=True) if requirement.name in unused else requirement
                elif requirement.extras:
                    yield _with_extras(candidate, requirement.extras)

    def _from_binaries(self, candidate: Candidate, declared: list[PackagingRequirement]) -> Iterator[Requirement]:
        """The suppliers of the sonames that it needs, and a torch that exports the symbols that it imports."""
        if self._is_torch_extension(candidate, declared):
            requirement = torch_requirement(candidate, self._catalog)
            yield Requirement(TORCH) if self._decisions.is_allowed(candidate.name) else requirement
        suppliers: dict[PackagingRequirement, str] = {}
        for soname in required_sonames(candidate, self._catalog, self._decisions.fork):
            for parsed in supplying(soname, self._catalog, self._decisions.fork.runtime):
                suppliers.setdefault(parsed, soname)
        for parsed, soname in suppliers.items():
            for requirement in self._names.requirements(parsed, parent=candidate.name):
                if requirement.name != candidate.name:
                    yield replace(requirement, needed_for=f"for {soname}")

    def _is_vendor_library(self, name: str) -> bool:
        library = self._catalog.library(name)
        return bool(library and library.role in ("library", "compiler") and name.startswith("nvidia-"))

    def _is_torch_extension(self, candidate: Candidate, declared: list[PackagingRequirement]) -> bool:
        if candidate.name == TORCH or candidate.basis is None:
            return False
        if candidate.linkage is None or candidate.linkage.read_from != "binaries":
            return needs_torch(candidate.linkage) or labelled_release(candidate.version) is not None
        # A package that offers torch only as an extra works without it.
        offered = (line for line in self._catalog.metadata(candidate).requires if requirement_name(line) == TORCH)
        return needs_torch(candidate.linkage) and (TORCH in map(_name, declared) or not any(map(_only_for, offered)))

    def with_bases(self, requirements: Iterable[Requirement]) -> Iterator[Requirement]:
        """Yield the requirements, and before each one with extras the same without them, to bind the base package."""
        for requirement in requirements:
            self.gpu_extras[requirement.name] |= requirement.gpu_extras
            if requirement.extras:
                yield replace(requirement, extras=frozenset())
            yield requirement

    def _from_rules(self, candidate: Candidate, library: Library) -> Iterator[Requirement]:
        if library.exclusive:
            claim = f"<files of {library.title}>"
            yield FilesRequirement(claim, candidate=FilesOwner(claim, Version("0"), candidate.name))
        if library.follows and candidate.runtime:
            yield Requirement(library.follows, runtime=library.framework_runtime(candidate.version, candidate.runtime))
        if extras := self._device_extras(candidate).intersection(self._names.device_extras(library.device_extra or "")):
            yield _with_extras(candidate, extras)

    def _device_extras(self, candidate: Candidate) -> frozenset[str]:
        library = self._catalog.library(candidate.name)
        if not (library and library.device_extra) or candidate.stand_in:
            return frozenset()
        prefix = library.device_extra.replace("{gfx}", "gfx")
        return frozenset(extra for extra in _extras(self._catalog.metadata(candidate)) if extra.startswith(prefix))

    def _incompatibility(self, candidate: Candidate) -> Incompatibility | None:
        """Return why the candidate's metadata rules it out, if it does."""
        if reason := placeholder(candidate, self._catalog):
            return reason
        catalog, metadata = self._catalog, self._catalog.metadata(candidate)
        stated = canonicalize_name(metadata.name), Version(metadata.version).public
        if stated != (candidate.name, candidate.version.public):
            return unavailable.BadMetadata(f"it calls itself {metadata.name} {metadata.version}")
        if not catalog.chooser.runs(metadata.requires_python):
            return unavailable.WrongPython(catalog.platform.python_minor)
        if self._decisions.is_allowed(candidate.name):
            return None
        lacking = self.gpu_extras[candidate.name].intersection(self.missing_extras(candidate))
        if lacking:
            return unavailable.MissingExtra(min(lacking))
        served = sorted(extra.partition("gfx")[2] for extra in self._device_extras(candidate))
        if unserved := served and [gfx for gfx in self._names.gfx if gfx not in served]:
            return incompatibilities.ArchUnsupported(f"gfx+{unserved[0]}", f"only gfx+{','.join(served)}")
        return None


def _ruled_out(candidate: Candidate, reason: Incompatibility) -> Requirement:
    """The only dependency of a candidate that its own metadata rules out. Nothing meets it."""
    return VirtualRequirement(f"<usable {candidate.name}>", incompatibility=reason)


def _name(requirement: PackagingRequirement) -> str:
    return canonicalize_name(requirement.name)


def _unused_parts(requirements: Iterable[PackagingRequirement], runtime: Runtime) -> set[str]:
    """Of `nixl-cu12` and `nixl-cu13`, required together, the one that is not for the runtime."""
    names = set(map(_name, requirements))
    if runtime.kind != "cuda":
        return set()
    return {name for name in names if re.sub(r"(?<=-cu)\d\d$", runtime.line.number, name) in names - {name}}


def _with_extras(candidate: Candidate, extras: frozenset[str]) -> Requirement:
    """Return a requirement on the very same build, with other extras."""
    return Requirement(candidate.name, extras=extras, candidate=replace(candidate, extras=extras))


@functools.cache
def _only_for(line: str) -> str | None:
    """The extra without which the line cannot apply, where that is plain without parsing it."""
    outer = re.sub(r"\([^()]*\)", "", line.partition(";")[2])
    match = None if re.search(r"[()]|\bor\b", outer) else re.search(EXTRA_TEST, outer)
    return canonicalize_name(match[1]) if match else None


def _extras(metadata: Metadata) -> set[str]:
    """Old wheels and installed packages may use an extra without declaring it."""
    return {*map(canonicalize_name, metadata.extras), *extras_in(metadata.requires)}
