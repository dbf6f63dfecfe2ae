"""A source tree with its build back end and its build environment."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from gpuresolve.build.backend import Backend, Kind
from gpuresolve.build.environments import BuildEnvironment, PlannedPackages
from gpuresolve.build.results import Results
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
        logs = None if session.settings.no_cache else Results(session.cache_dir, session.store)
        self.backend = Backend(title, tree, work / "env" / PYTHON, work, session.reporter, logs)
        #: The frameworks that its build uses, each with whether the build fails without it.
        self.frameworks = frameworks_of(tree, self.backend.requires, session.rules)

    @property
    def required_frameworks(self) -> list[str]:
        return [name for name, is_required in self.frameworks.items() if is_required]

    @cached_property
    def environment(self) -> BuildEnvironment:
        return BuildEnvironment(self._title, self._work / "env", self._python, self._targets, self._session)

    def prepare(self, kind: Kind, planned: PlannedPackages) -> None:
        """Install the build's requirements next to the packages in `planned`."""
        fixed = [package.name for package in planned.packages if package.name in self.frameworks]
        tools = [*self._recipe.tools, *(tool for name in fixed for tool in self._session.rules[FRAMEWORKS][name].tools)]
        requirements = [*self.backend.requires, *map(Requirement, tools)]
        self.environment.fill(requirements, planned, fixed)
        self.backend.variables = self.environment.variables(for_gpus=bool(fixed)) | self._own_variables
        dynamic = self.backend.further_requires(kind)
        if further := [requirement for requirement in dynamic if requirement not in requirements]:
            self.environment.fill([*requirements, *further], planned, fixed)
