"""Maps requirements to distributions: a stack to its members, and a library to its distributions for one runtime."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from packaging.requirements import Requirement as PackagingRequirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat import unavailable
from gpuresolve.model.build import Runtime
from gpuresolve.requirements.locations import direct_source
from gpuresolve.requirements.stacks import rule_requirement
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Requirement, RuntimeFork, UnsupportedLibrary
from gpuresolve.rules.libraries import LIBRARIES, Library
from gpuresolve.util.requires_dist import requirement_name


def pinned_runtime(requirement: PackagingRequirement) -> Runtime | None:
    """The runtime that a pin such as `==2.7.0+cu118` names."""
    labels = (clause.version.partition("+")[2] for clause in requirement.specifier if clause.operator == "==")
    return next(filter(None, map(Runtime.from_label, labels)), None)


def extras_of(requirement: PackagingRequirement) -> frozenset[str]:
    return frozenset(map(canonicalize_name, requirement.extras))


class Names:
    def __init__(self, catalog: Catalog, fork: RuntimeFork, requested: Sequence[PackagingRequirement]) -> None:
        self._catalog, self._fork = catalog, fork
        self._libraries = catalog.rules[LIBRARIES]
        #: Names to take as they are: the user has said where they come from, or which runtime they use.
        self._literal = {
            *catalog.request.direct,
            *(name for name, installed in catalog.installed.items() if installed.fixed),
        }
        self._literal |= {canonicalize_name(parsed.name) for parsed in requested if self._runtime_extras(parsed)}
        self.gfx = tuple(dict.fromkeys(gfx for target in catalog.request.targets for gfx in target.gfx))
        names = (canonicalize_name(parsed.name) for parsed in requested)
        libraries = {name: library for name in names if (library := catalog.library(name))}
        self._has_framework = any(library.is_framework for library in libraries.values())
        #: For a distribution, the one that was asked for and provides it.
        self._substitutes = {rule.provides[name]: name for name, rule in libraries.items() if name in rule.provides}
        #: Whether anything so far has depended on the runtime.
        self.used_runtime = False

    def requirements(
        self, parsed: PackagingRequirement, *, requested: bool = False, parent: str | None = None
    ) -> list[Requirement]:
        """Return what `parsed` stands for in this fork. The first of the result carries its version specifier."""
        name = canonicalize_name(parsed.name)
        library, provided = self._libraries.get(name), self._catalog.request.provided
        if name not in self._catalog.installed and (self._catalog.library_key(name) or name) in provided:
            return []
        requirement = self._requirement(parsed, requested)
        if name in self._substitutes and not (name in self._literal or requirement.direct):
            return [replace(requirement, name=self._substitutes[name])]
        if library and (chosen := self._runtime_extras(parsed)):
            return [replace(requirement, gpu_extras=chosen - {"cpu"}) if library.is_framework else requirement]
        if not (library and library.request) or name in (*self._literal, parent):
            return [requirement]
        self.used_runtime = True
        templates = self.templates(library)
        if templates is None:
            served = ", ".join(Runtime.parse(runtime).title for runtime in library.request if runtime != "cpu")
            wanted = self._fork.wanted
            is_for_vendor = any(Runtime.parse(runtime).kind == wanted.kind for runtime in library.request)
            reason = unavailable.NotForRuntime(wanted if is_for_vendor else Runtime(wanted.kind), f"only for {served}")
            unsupported = UnsupportedLibrary(f"<{library.title}>", library_key=name, title=library.title)
            return [replace(unsupported, requested=requirement.requested, incompatibility=reason)]
        first, *rest = (self._requirement(rule_requirement(self._filled(text)), False) for text in templates)
        if self._exists_only_as_written(requirement, library, first):
            return [requirement]
        main = replace(
            first,
            specifier=first.specifier & requirement.specifier,
            extras=first.extras | requirement.extras,
            gpu_extras=first.extras if library.is_framework else frozenset(),
            runtime=requirement.runtime,
            requested=requirement.requested,
        )
        return [main, *(companion for companion in rest if self._catalog.library_key(companion.name) not in provided)]

    def _exists_only_as_written(self, requirement: Requirement, library: Library, mapped: Requirement) -> bool:
        """Whether the releases asked for exist only under the name as written, as `tensorrt==8.6.1` does."""
        if not requirement.specifier or requirement.name not in library.distributions.keys() - {mapped.name}:
            return False
        releases = self._catalog.releases(mapped.name, self._fork.wanted)
        return not any(release.version in requirement.specifier for release in releases)

    def templates(self, library: Library) -> tuple[str, ...] | None:
        for wanted in (self._fork.wanted, self._fork.runtime):
            for runtime, templates in library.request.items():
                if Runtime.parse(runtime).agrees(wanted):
                    return templates
        return None

    def device_extras(self, template: str) -> list[str]:
        return [template.replace("{gfx}", f"gfx{gfx}") for gfx in self.gfx]

    def _filled(self, template: str) -> str:
        """An extra with `{gfx}` in it is repeated for each AMD GPU."""
        filled = re.sub(r"[\w-]*\{gfx\}[\w-]*", lambda match: ",".join(self.device_extras(match[0])), template)
        return filled.replace(",]", "]")

    def _requirement(self, parsed: PackagingRequirement, requested: bool) -> Requirement:
        name = canonicalize_name(parsed.name)
        requirement = Requirement(name, parsed.specifier, extras_of(parsed), requested=name if requested else None)
        if parsed.url and name not in self._catalog.request.direct:
            return replace(requirement, direct=direct_source(parsed.url, self._catalog.request.folder))
        library = self._catalog.library(name)
        if requested and library and library.optional and requirement.is_pin and self._has_framework:
            typed = map(requirement_name, self._catalog.request.inputs.requirements)
            requirement = replace(requirement, from_frozen_list=name not in typed)
        if library and library.device_extra and self.gfx:
            # The targets' own device extras are added later, once the release is known to have them.
            all_devices = library.device_extra.replace("{gfx}", "all")
            requirement = replace(requirement, extras=requirement.extras - {all_devices})
        runtime = pinned_runtime(parsed) if requested and library else None
        if runtime and any(clause.version.endswith(f"+{runtime.label}") for clause in parsed.specifier):
            # The default index has the same build without the label.
            clauses = (
                f"=={Version(specifier.version).public}" if "+" in specifier.version else str(specifier)
                for specifier in requirement.specifier
            )
            requirement = replace(requirement, specifier=SpecifierSet(",".join(clauses)), runtime=runtime)
        return requirement

    def _runtime_extras(self, parsed: PackagingRequirement) -> frozenset[str]:
        """The extras by which a requirement chooses the runtime itself."""
        library = self._libraries.get(canonicalize_name(parsed.name))
        patterns = library.runtime_extras if library else ()
        return frozenset(extra for extra in extras_of(parsed) for pattern in patterns if fnmatchcase(extra, pattern))
