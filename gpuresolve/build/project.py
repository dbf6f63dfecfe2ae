"""A source tree with its build back end and its build environment."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from gpuresolve.build.backend import Backend, Kind
from gpuresolve.build.compilers import CudaToolkit, compiler_variables, find_toolkit
from gpuresolve.build.environments import BuildEnvironment, PlannedPackages
from gpuresolve.build.results import Results
from gpuresolve.fetch.session import Session
from gpuresolve.host.environment import PYTHON
from gpuresolve.model.build import Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.source_builds import COMPILERS, FRAMEWORKS, GpuBuild, frameworks_of, recipe_for
from gpuresolve.util.errors import GpuresolveError, Refusal


class Project:
    def __init__(
        self, name: str, title: str, tree: Path, work: Path, python: Path, targets: Sequence[Target], session: Session
    ) -> None:
        self._title, self._work, self._python, self._targets, self._session = title, work, python, targets, session
        self._tree, self._recipe = tree, recipe_for(name, session.rules)
        self._compiler_for: tuple[Runtime, GpuBuild | None] | None = None
        #: The toolkit that `prepare` gave the build, if it needs one.
        self.toolkit: CudaToolkit | None = None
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

    def build_for(self, runtime: Runtime, gpu_build: GpuBuild | None) -> None:
        """Have `prepare` set the build up for a GPU runtime, with a compiler if it needs one."""
        if gpu_build:
            self._own_variables |= gpu_build.environment(self._targets)
        if runtime.kind == "cuda" and (gpu_build or self._session.rules[COMPILERS]["nvcc"].is_used_by(self._tree)):
            self._compiler_for = runtime, gpu_build

    def metadata(self, planned: PlannedPackages) -> str:
        """Ask the back end. A compiler is a large download, so it is supplied only if the back end fails without."""
        try:
            self.prepare("wheel", planned)
            return self.backend.metadata()
        except Refusal:
            if any(target.sm for target in self._targets):
                self.build_for(planned.runtime or Runtime("cuda"), None)
            if self._compiler_for is None:
                raise
        self.prepare("wheel", planned)
        return self.backend.metadata()

    def _variables(self, has_framework: bool) -> dict[str, str]:
        if self._compiler_for is None:
            return self.environment.variables(for_gpus=has_framework)
        runtime, gpu_build = self._compiler_for
        variables = self.environment.variables(for_gpus=has_framework, quiet=True)
        links = gpu_build.links if gpu_build else ()
        try:
            self.toolkit = find_toolkit(runtime, links, self._targets, self._python, self._session)
        except GpuresolveError as error:
            if gpu_build:
                raise
            # Without a recipe, nothing says that the project cannot do without its CUDA code.
            self._session.reporter.warn(f"{error}, so {self._title} may fail to build, or lack its GPU code")
            return variables
        return compiler_variables(variables, self.toolkit.home, self._session.rules)

    def requirements(self, fixed: Sequence[str]) -> list[Requirement]:
        """What the build needs before its back end is asked, when built against the frameworks in `fixed`."""
        tools = [*self._recipe.tools, *(tool for name in fixed for tool in self._session.rules[FRAMEWORKS][name].tools)]
        return [*self.backend.requires, *map(Requirement, tools)]

    def prepare(self, kind: Kind, planned: PlannedPackages) -> None:
        """Install the build's requirements next to the packages in `planned`."""
        fixed = [package.name for package in planned.packages if package.name in self.frameworks]
        requirements = self.requirements(fixed)
        self.environment.fill(requirements, planned, fixed)
        self.backend.variables = self._variables(bool(fixed)) | self._own_variables
        dynamic = self.backend.further_requires(kind)
        if further := [requirement for requirement in dynamic if requirement not in requirements]:
            self.environment.fill([*requirements, *further], planned, fixed)
