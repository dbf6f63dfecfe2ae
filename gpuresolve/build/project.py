"""A source tree with its build back end and its build environment."""

from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from gpuresolve.build.backend import Backend, Kind
from gpuresolve.build.compilers import CudaToolkit, ToolkitFinder, compiler_variables
from gpuresolve.build.environments import BuildEnvironment, PlannedPackages
from gpuresolve.host.local.variables import arch_lists
from gpuresolve.model.build import Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.source_builds import COMPILERS, FRAMEWORKS, GpuBuild, frameworks_of, recipe_for
from gpuresolve.util.errors import GpuresolveError, Refusal


class Project:
    def __init__(
        self,
        name: str,
        tree: Path,
        backend: Backend,
        environment: BuildEnvironment,
        rules: Rules,
        toolkits: ToolkitFinder,
        gpu_variables: Callable[[bool], dict[str, str]],
    ) -> None:
        """`gpu_variables` sets up the environment's GPU libraries. Its argument says whether to warn of compilers."""
        self._tree, self.backend, self.environment, self._targets = tree, backend, environment, environment.targets
        self._rules, self._toolkits, self._gpu_variables = rules, toolkits, gpu_variables
        self.recipe = recipe_for(name, rules)
        self._compiler_for: tuple[Runtime, GpuBuild | None] | None = None
        #: The toolkit that `prepare` gave the build, if it needs one.
        self.toolkit: CudaToolkit | None = None
        self._own_variables = self.recipe.variables(tree, self._targets)
        #: The frameworks that its build uses, each with whether the build fails without it.
        self.frameworks = frameworks_of(tree, self.backend.requires, rules)

    @property
    def required_frameworks(self) -> list[str]:
        return [name for name, is_required in self.frameworks.items() if is_required]

    def build_for(self, runtime: Runtime, gpu_build: GpuBuild | None) -> None:
        """Have `prepare` set the build up for a GPU runtime, with a compiler if it needs one."""
        if gpu_build:
            self._own_variables |= gpu_build.environment(self._targets)
        if self.needs_nvcc(runtime, gpu_build):
            self._compiler_for = runtime, gpu_build

    def needs_nvcc(self, runtime: Runtime, gpu_build: GpuBuild | None) -> bool:
        return runtime.kind == "cuda" and bool(gpu_build or self._rules[COMPILERS]["nvcc"].is_used_by(self._tree))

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
        # The environment's own compiler is worth a warning only if no other is supplied.
        warns = self._compiler_for is None
        variables = self._gpu_variables(warns) if has_framework else arch_lists(self._targets, self._rules)
        if self._compiler_for is None:
            return variables
        runtime, gpu_build = self._compiler_for
        links = gpu_build.links if gpu_build else ()
        try:
            self.toolkit = self._toolkits.find(runtime, links, self._targets, self.environment.base)
        except GpuresolveError as error:
            if gpu_build:
                raise
            # Without a recipe, nothing says that the project cannot do without its CUDA code.
            self._toolkits.reporter.warn(f"{error}, so {self.backend.title} may fail to build, or lack its GPU code")
            return variables
        return compiler_variables(variables, self.toolkit.home, self._rules)

    def requirements(self, fixed: Sequence[str]) -> list[Requirement]:
        """What the build needs before its back end is asked, when built against the frameworks in `fixed`."""
        tools = [*self.recipe.tools, *(tool for name in fixed for tool in self._rules[FRAMEWORKS][name].tools)]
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


#: Takes a project's name, title and tree, a scratch folder, the interpreter to build with, and the targets.
ProjectFactory = Callable[[str, str, Path, Path, Path, Sequence[Target]], Project]
