"""The dependency graph of an environment, read from its metadata. Nothing is run or fetched."""

import json
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.host.environment import Environment
from gpuresolve.model.request import Installed
from gpuresolve.rules.libraries import LIBRARIES, is_runtime_part, key_of, provided_name, rule_of
from gpuresolve.rules.loader import Rules
from gpuresolve.util.graphs import reachable
from gpuresolve.util.requires_dist import applicable_requirements, extras_in, is_for_extra, requirement_name

if TYPE_CHECKING:
    from rattler import PrefixRecord


@dataclass(eq=False)
class Node:
    """A wheel or a conda package in the environment."""

    name: str
    version: str
    #: The user asked for it by name.
    requested: bool
    wheel: Installed | None = None
    record: "PrefixRecord | None" = None
    #: Its required dependencies.
    needs: list["Node"] = field(default_factory=list)
    #: Dependencies that an extra or a rule may have installed with it.
    optional: list["Node"] = field(default_factory=list)

    @property
    def requires(self) -> tuple[str, ...]:
        return self.wheel.requires if self.wheel else ()

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class DependencyGraph:
    """The environment's own packages. A distribution that a conda package holds counts as that package."""

    def __init__(self, environment: Environment, rules: Rules) -> None:
        self._environment, self._rules = environment, rules
        self.nodes: list[Node] = []
        self._by_name: dict[str, Node] = {}
        self._conda: dict[str, Node] = {}
        owners = self._read_conda() if environment.is_conda else {}
        for installed in environment.installed():
            if installed.fixed and installed.info and installed.info.name in owners:
                self._by_name[installed.name] = owners[installed.info.name]
            elif not (installed.inherited or installed.fixed):
                self.nodes.append(
                    Node(installed.name, str(installed.version), self._is_requested(installed), installed)
                )
                self._by_name[installed.name] = self.nodes[-1]
        self._add_wheel_edges()

    def find(self, name: str) -> list[Node]:
        """The package of that name, or else those that stand for it, as `cupy-cuda12x` does for `cupy`."""
        name = canonicalize_name(name)
        if node := self._by_name.get(name):
            return [node]
        if substitutes := [node for node in self.nodes if node.wheel and provided_name(node.name, self._rules) == name]:
            return substitutes
        library = self._rules[LIBRARIES].get(name)
        return [self._by_name[own] for own in (library.distributions if library else ()) if own in self._by_name]

    def dependents(self, node: Node) -> list[Node]:
        return [dependent for dependent in self.nodes if node in dependent.needs]

    def brought_by(self, node: Node) -> list[Node]:
        """A package's required dependencies, and the optional ones that are installed for no other known reason."""
        unexplained = (extra for extra in node.optional if not (extra.requested or self.dependents(extra)))
        return [*node.needs, *unexplained]

    @cached_property
    def protected(self) -> set[Node]:
        """Python, pip and what they need; and gpuresolve with what it needs, when it runs from this environment."""
        names = ["python", "pip"]
        names += ["gpuresolve"] * (Path(sys.prefix).resolve() == self._environment.prefix.resolve())
        roots = [self._by_name[name] for name in names if name in self._by_name]
        # Up to Python 3.11, `python -m venv` seeds setuptools too, and virtualenv and uv add wheel.
        if "pip" in self._by_name and self._environment.python and self._environment.interpreter.version.minor < 12:
            seeds = (node for node in self.nodes if node.name in ("setuptools", "wheel"))
            roots += [node for node in seeds if node.wheel and _installer(node.wheel) != "gpuresolve"]
        return closure(roots, optional=False)

    def _read_conda(self) -> dict[str, Node]:
        """Adds the conda packages, and returns the one that holds each dist-info."""
        from gpuresolve.fetch.conda.records import name_in, name_of
        from gpuresolve.host.conda_prefix import installed_records, requested_names

        records = installed_records(self._environment.prefix)
        owners: dict[str, Node] = {}
        requested = requested_names(self._environment.prefix, records)
        for record in records:
            name = name_of(record)
            node = self._conda[name] = Node(name, str(record.version), name in requested, record=record)
            self._by_name[canonicalize_name(name)] = node
            infos = re.findall(r"site-packages/([^/\n]+\.(?:dist|egg)-info)", "\n".join(map(str, record.files)))
            owners |= dict.fromkeys(infos, node)
        for record in records:
            names = dict.fromkeys(map(name_in, record.depends))
            self._conda[name_of(record)].needs += [self._conda[name] for name in names if name in self._conda]
        self.nodes += self._conda.values()
        return owners

    def _is_requested(self, installed: Installed) -> bool:
        """uv marks everything that it installs as requested, which must not keep a framework's runtime."""
        return installed.requested and not (
            is_runtime_part(installed.name, self._rules) and _installer(installed) == "uv"
        )

    def _add_wheel_edges(self) -> None:
        """A dependency has the extras that its dependents ask for. Those of a requested package were not recorded."""
        wheels = [node for node in self.nodes if node.wheel]
        pending = [(node, "", True) for node in wheels]
        pending += [(node, extra, False) for node in wheels if node.requested for extra in extras_in(node.requires)]
        seen = set(pending)
        while pending:
            node, extra, is_required = pending.pop()
            for requirement in self._requirements(node, extra):
                for dependency in self.find(requirement.name) or self._conda_library(requirement.name):
                    edges = node.needs if is_required else node.optional
                    edges += [dependency] * (dependency is not node and dependency not in edges)
                    asked = {(dependency, str(canonicalize_name(name)), is_required) for name in requirement.extras}
                    pending += asked - seen
                    seen |= asked
        for node in wheels:
            node.optional += [added for name in self._added_by_rules(node) for added in self.find(name)]

    def _conda_library(self, distribution: str) -> list[Node]:
        """The conda packages that a wheel uses in place of a GPU library's wheel."""
        from gpuresolve.rules.conda import library_keys

        key = key_of(distribution, self._rules) if self._conda else None
        return [node for name, node in self._conda.items() if key and library_keys(self._rules).get(name) == key]

    def _requirements(self, node: Node, extra: str) -> Iterator[Requirement]:
        lines = (line for line in node.requires if is_for_extra(line) == bool(extra))
        return applicable_requirements(lines, self._markers, extra)

    def _added_by_rules(self, node: Node) -> Iterator[str]:
        """What gpuresolve installs beside a library although its metadata does not ask for it."""
        if node.wheel and (library := rule_of(node.name, self._rules)):
            version = node.wheel.version
            texts = [text for rule in library.adds if version in rule.versions for text in rule.requires]
            yield from map(requirement_name, texts)

    @cached_property
    def _markers(self) -> Mapping[str, str]:
        version = self._environment.interpreter.version
        own = {"python_version": f"{version.major}.{version.minor}", "python_full_version": str(version)}
        return {name: str(value) for name, value in default_environment().items()} | own


def closure(roots: Iterable[Node], *, optional: bool, without: Collection[Node] = ()) -> set[Node]:
    """The roots and their transitive dependencies, which include the optional ones if `optional` is set."""

    def dependencies(node: Node) -> list[Node]:
        return [] if node in without else [*node.needs, *(node.optional if optional else ())]

    return set(reachable(roots, dependencies)).difference(without)


def editable_folder(installed: Installed) -> str | None:
    """The URL of the folder that a distribution is an editable install of."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        record = json.loads((installed.info / "direct_url.json").read_bytes()) if installed.info else {}
        return str(record["url"]) if record["dir_info"].get("editable") else None
    return None


def _installer(installed: Installed) -> str:
    with suppress(OSError):
        return (installed.info / "INSTALLER").read_text("utf-8", "replace").strip() if installed.info else ""
    return ""
