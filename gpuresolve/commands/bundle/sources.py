"""A bundle's source packages: pure Python is built ahead, and compiled code travels with its build tools."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.build.compilers import toolkit_wheels
from gpuresolve.build.environments import python_like
from gpuresolve.build.permission import check_plan_builds
from gpuresolve.build.results import Results
from gpuresolve.build.trees import Source
from gpuresolve.build.wheels import gpu_runtime_of
from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Artifact, Package, Plan
from gpuresolve.model.request import Installed, Request
from gpuresolve.util.errors import BadInput, Cause, GpuresolveError, Refusal
from gpuresolve.util.wording import listed

#: Compiling here only to learn that the result is not portable can take an hour, so these decide it.
_SURELY_COMPILED = frozenset({".pyx", ".cu", ".hip", ".rs"})
_MAYBE_COMPILED = frozenset({".c", ".cc", ".cpp", ".cxx", ".f", ".f90"})


def prepare_sources(plan: Plan, session: Session) -> tuple[Plan, tuple[Package, ...]]:
    """The plan with a wheel or a source archive for each package, and the wheels that building those archives takes."""
    check_plan_builds(plan, session.settings)
    packages, tools = [], []
    for package in plan.packages:
        if package.needs_building:
            with Results(session.store).workspace() as work:
                source = _BundledSource(package, plan, work, session)
                if wheel := source.built_ahead():
                    package = wheel
                else:
                    tools += source.build_tools()
                    package = source.archived()
        packages.append(package)
    return replace(plan, packages=tuple(packages)), tuple(tools)


class _BundledSource:
    def __init__(self, package: Package, plan: Plan, work: Path, session: Session) -> None:
        self._package, self._plan, self._session = package, plan, session
        self._title = f"{package.name} {package.version}"
        self._source = Source.of_package(package, session.store, session.settings)
        self._tree = self._source.tree(work)
        python = python_like(plan.targets)
        self._project = session.open_project(package.name, self._title, self._tree, work, python, plan.targets)
        #: The planned frameworks that it is built against, as they will be installed on the node.
        self._frameworks = {
            planned.name: Installed(planned.name, Version(planned.version), fixed=True, build=planned.build)
            for planned in plan.packages
            if canonicalize_name(planned.name) in self._project.frameworks
        }

    def built_ahead(self) -> Package | None:
        """The package with a portable wheel, or None if it has to be built on the node."""
        # A working folder may hold anything, such as a virtual environment, so only an archive's files decide it.
        suffixes = {path.suffix.lower() for path in self._tree.rglob("*")}
        if suffixes & _SURELY_COMPILED and isinstance(self._source.origin, Artifact):
            return None
        ready = (planned for planned in self._plan.packages if not planned.needs_building)
        alone = replace(self._plan, packages=(self._package, *ready))
        try:
            return self._session.build_wheels(alone, python=None).packages[0]
        except Refusal as refusal:
            if any(cause.code == "needs-compiling" for cause in refusal.reasons):
                return None
            if not suffixes & (_SURELY_COMPILED | _MAYBE_COMPILED):
                raise
            # A login node often lacks the compiler or the libraries that the nodes have.
            self._session.reporter.warn(f"{self._title} does not build on this machine, and may not on the node either")
            return None

    def archived(self) -> Package:
        """A folder or repository becomes a source distribution, which leaves out its history and stray files."""
        if isinstance(self._source.origin, Artifact):
            return replace(self._package, file=self._source.origin)
        try:
            archive = self._project.backend.sdist()
        except Refusal as error:
            remedy = "Build its wheel on a machine like the target, and name the wheel's folder with --find-links."
            raise Refusal(
                f"{self._title} cannot be built ahead for another machine, nor packed as a source distribution",
                [*error.reasons, Cause("needs-compiling", remedy, self._package.name)],
            ) from error
        file = self._source.results.keep_wheel(archive)
        return replace(self._package, file=file, direct=None)

    def build_tools(self) -> list[Package]:
        requirements = self._project.requirements(list(self._frameworks))
        tools = self._with_planned_frameworks([*requirements, *self._dynamic_requirements()])
        needs = ["a compiler", "Python's headers", "the libraries that it links"]
        runtime = gpu_runtime_of(self._plan, self._session.settings)
        gpu_build = self._project.recipe.gpu_build(Version(self._package.version), runtime)
        if runtime and self._project.needs_nvcc(runtime, gpu_build):
            links = gpu_build.links if gpu_build else ()
            toolkit: list[Package] = []
            for release, wanted in toolkit_wheels(runtime, links, self._plan.targets, self._session.rules):
                with suppress(Refusal):
                    toolkit = toolkit or self._wheels(Request(wanted, self._plan.targets, runtime=release))
            tools += toolkit
            needs += [] if toolkit else [f"a toolkit of {runtime.line.title} with nvcc"]
        self._session.reporter.warn(f"{self._title} will be built on the node, which needs {listed(needs)}")
        return tools

    def _dynamic_requirements(self) -> list[Requirement]:
        """What the back end asks for once it runs. Some ask for CMake or Ninja only where they find none on PATH."""
        project = self._project
        pins = tuple(Requirement(f"{name}=={each.version.public}") for name, each in self._frameworks.items())
        try:
            project.prepare("wheel", project.environment.choose(list(self._frameworks), Request(pins, ())))
            requirements = project.backend.further_requires("wheel")
        except GpuresolveError as error:
            self._session.reporter.warn(
                f"the bundle has only the build tools that {self._title} declares, as its back end did not run: {error}"
            )
            return []
        project.backend.variables["PATH"] = str(self._tree / "no-programs")
        with suppress(Refusal):
            requirements += project.backend.further_requires("wheel")
        return requirements

    def _with_planned_frameworks(self, requirements: Sequence[Requirement]) -> list[Package]:
        """The frameworks that it is built against are the plan's own, as they will be in the node's build."""
        fixed = self._frameworks
        wanted = tuple(tool for tool in requirements if canonicalize_name(tool.name) not in fixed)
        if addressed := [tool.name for tool in wanted if tool.url]:
            raise Refusal(f"{self._title} names its build tool {addressed[0]} by an address, which a node cannot reach")
        runtime = self._plan.runtime if fixed else None
        try:
            return self._wheels(Request(wanted, self._plan.targets, runtime=runtime, installed=tuple(fixed.values())))
        except (Refusal, BadInput) as error:
            causes = [Cause("build-requirement", str(error)), *error.reasons]
            raise Refusal(f"cannot get what the node needs to build {self._title}", causes) from error

    def _wheels(self, request: Request) -> list[Package]:
        if not request.requirements:
            return []
        session = self._session.for_build_tools(self._title)
        plan = session.build_wheels(session.resolve_wheels(request), python=None)
        missing = tuple(package for package in plan.packages if not package.kept)
        return list(session.with_hashes(replace(plan, packages=missing)).packages)
