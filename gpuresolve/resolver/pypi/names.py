"""Turns requirements into needs: stacks are unfolded, and library names become one runtime's distributions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat import unavailable
from gpuresolve.model.build import Runtime
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Need, RuntimeFork
from gpuresolve.rules.libraries import LIBRARIES, STACKS, Library
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput


def rule_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise BadInput(f"a rule holds the invalid requirement {text!r}; run gpuresolve index check") from error


def unstacked(requirements: Iterable[Requirement], rules: Rules, inside: tuple[str, ...] = ()) -> Iterator[Requirement]:
    """Stacks replaced by their members. A stack's version and extras go to its first member."""
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        if name not in rules[STACKS]:
            yield requirement
            continue
        if name in inside:
            raise BadInput(f"the stack {name} contains itself")
        members = [rule_requirement(text) for text in rules[STACKS][name].requires]
        for first in members[:1]:
            first.specifier &= requirement.specifier
            first.extras |= requirement.extras
        yield from unstacked(members, rules, (*inside, name))


def pinned_runtime(requirement: Requirement) -> Runtime | None:
    """The runtime that a pin such as `==2.7.0+cu118` names."""
    labels = (clause.version.partition("+")[2] for clause in requirement.specifier if clause.operator == "==")
    return next(filter(None, map(Runtime.from_label, labels)), None)


def extras_of(requirement: Requirement) -> frozenset[str]:
    return frozenset(map(canonicalize_name, requirement.extras))


class Names:
    def __init__(self, catalog: Catalog, line: RuntimeFork, asked: Sequence[Requirement]) -> None:
        self._catalog, self._line = catalog, line
        self._libraries = catalog.session.rules[LIBRARIES]
        #: Names to take as they are: the user has said where they come from, or which runtime they use.
        self._literal = {*catalog.request.direct, *(name for name, known in catalog.installed.items() if known.fixed)}
        self._literal |= {
            canonicalize_name(requirement.name) for requirement in asked if self._runtime_extras(requirement)
        }
        self.gfx = tuple(dict.fromkeys(gfx for target in catalog.request.targets for gfx in target.gfx))
        roles = (
            library.role for requirement in asked if (library := catalog.library(canonicalize_name(requirement.name)))
        )
        self._has_framework = "framework" in roles
        #: For a distribution, the one that was asked for and provides it.
        self._substitutes = {
            library.provides[name]: name
            for name in (canonicalize_name(requirement.name) for requirement in asked)
            if (library := catalog.library(name)) and name in library.provides
        }
        #: Whether anything so far has depended on the runtime.
        self.mapped = False

    def needs(self, requirement: Requirement, *, asked: bool = False, parent: str | None = None) -> list[Need]:
        """The first need is the one that carries the requirement's version."""
        name = canonicalize_name(requirement.name)
        library, provided = self._libraries.get(name), self._catalog.request.provided
        if name not in self._catalog.installed and (self._catalog.library_key(name) or name) in provided:
            return []
        need = self._need(requirement, asked)
        if name in self._substitutes and not (name in self._literal or need.direct):
            return [replace(need, name=self._substitutes[name])]
        if library and (chosen := self._runtime_extras(requirement)):
            return [replace(need, vital_extras=chosen - {"cpu"}) if library.role == "framework" else need]
        if not (library and library.request) or name in (*self._literal, parent):
            return [need]
        self.mapped = True
        templates = self.templates(library)
        if templates is None:
            served = ", ".join(Runtime.parse(runtime).title for runtime in library.request if runtime != "cpu")
            reason = unavailable.NotForRuntime(self._line.wanted, f"only for {served}")
            return [Need(f"<{library.title}>", asked=need.asked, objection=reason)]
        first, *rest = (self._need(rule_requirement(self._filled(text)), False) for text in templates)
        main = replace(
            first,
            specifier=first.specifier & need.specifier,
            extras=first.extras | need.extras,
            vital_extras=first.extras if library.role == "framework" else frozenset(),
            runtime=need.runtime,
            asked=need.asked,
        )
        return [main, *(other for other in rest if self._catalog.library_key(other.name) not in provided)]

    def templates(self, library: Library) -> tuple[str, ...] | None:
        for wanted in (self._line.wanted, self._line.runtime):
            for runtime, templates in library.request.items():
                if Runtime.parse(runtime).agrees(wanted):
                    return templates
        return None

    def device_extras(self, template: str) -> list[str]:
        return [template.replace("{gfx}", f"gfx{gfx}") for gfx in self.gfx]

    def _filled(self, template: str) -> str:
        """An extra with `{gfx}` in it is repeated for each AMD GPU."""
        filled = re.sub(r"[\w-]*\{gfx\}[\w-]*", lambda found: ",".join(self.device_extras(found[0])), template)
        return filled.replace(",]", "]")

    def _need(self, requirement: Requirement, asked: bool) -> Need:
        name = canonicalize_name(requirement.name)
        need = Need(name, requirement.specifier, extras_of(requirement), asked=name if asked else None)
        if requirement.url and name not in self._catalog.request.direct:
            from gpuresolve.requirements.locations import direct_source

            return replace(need, direct=direct_source(requirement.url))
        library = self._catalog.library(name)
        if asked and library and library.optional and need.is_pin and self._has_framework:
            typed = (re.split(r"[^\w.-]", word)[0] for word in self._catalog.request.inputs.requirements)
            need = replace(need, incidental=name not in map(canonicalize_name, typed))
        if library and library.device_extra and self.gfx:
            # The targets' own device extras are added later, once the release is known to have them.
            need = replace(need, extras=need.extras - {library.device_extra.replace("{gfx}", "all")})
        runtime = pinned_runtime(requirement) if asked and library else None
        if runtime and any(clause.version.endswith(f"+{runtime.label}") for clause in requirement.specifier):
            # The default index has the same build without the label.
            clauses = (
                f"=={Version(specifier.version).public}" if "+" in specifier.version else str(specifier)
                for specifier in need.specifier
            )
            need = replace(need, specifier=SpecifierSet(",".join(clauses)), runtime=runtime)
        return need

    def _runtime_extras(self, requirement: Requirement) -> frozenset[str]:
        """The extras by which a requirement chooses the runtime itself."""
        library = self._libraries.get(canonicalize_name(requirement.name))
        patterns = library.runtime_extras if library else ()
        return frozenset(
            extra for extra in extras_of(requirement) for pattern in patterns if fnmatchcase(extra, pattern)
        )
