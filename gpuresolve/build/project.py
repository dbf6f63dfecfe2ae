"""A source tree on its way to metadata or a wheel."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from gpuresolve.build.backend import Backend, Kind
from gpuresolve.build.environments import BuildEnvironment, Given
from gpuresolve.fetch.session import Session
from gpuresolve.host.environment import PYTHON
from gpuresolve.model.target import Target
from gpuresolve.rules.source_builds import FRAMEWORKS, frameworks_of, recipe_for


class Project:
    def __init__(
        self, name: str, title: str, tree: Path, work: Path, python: Path, targets: Sequence[Target], session: Session
    ) -> None:
        self._title, self._work, self._python, self._targets, self._session = title, work, python, targets, session
        self._recipe = recipe_for(name, session.rules)
        self._own_variables = self._recipe.variables(tree, targets)
        self.backend = Backend(title, tree, work / "env" / PYTHON, work, session)
        #: The frameworks that its build uses, and whether it cannot do without.
        self.frameworks = frameworks_of(tree, self.backend.requires, session.rules)

    @property
    def needs(self) -> list[str]:
        return [name for name, needed in self.frameworks.items() if needed]

    @cached_property
    def environment(self) -> BuildEnvironment:
        return BuildEnvironment(self._title, self._work / "env", self._python, self._targets, self._session)

    def prepare(self, kind: Kind, given: Given) -> None:
        """Install the build's requirements beside `given`."""
        fixed = [package.name for package in given.packages if package.name in self.frameworks]
        tools = [*self._recipe.tools, *(tool for name in fixed for tool in self._session.rules[FRAMEWORKS][name].tools)]
        requirements = [*self.backend.requires, *map(Requirement, tools)]
        self.environment.fill(requirements, given, fixed)
        self.backend.variables = self.environment.variables(for_gpus=bool(fixed)) | self._own_variables
        if further := [
            requirement for requirement in self.backend.further_requires(kind) if requirement not in requirements
        ]:
            self.environment.fill([*requirements, *further], given, fixed)
