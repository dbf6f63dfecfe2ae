"""Builds the wheels that a plan lacks."""

import dataclasses
import platform
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from gpuresolve.build.backend import Kind
from gpuresolve.build.environments import PlannedPackages, python_like
from gpuresolve.build.permission import check_plan_builds
from gpuresolve.build.pinning import add_requirements
from gpuresolve.build.project import Project, ProjectFactory
from gpuresolve.build.results import Results
from gpuresolve.build.trees import Source
from gpuresolve.fetch.pypi.remote_wheel import RemoteWheels
from gpuresolve.host.environment import Environment
from gpuresolve.host.interpreter import inspect_python
from gpuresolve.host.interpreter_files import Interpreter
from gpuresolve.installer.reinstall import names_to_reinstall
from gpuresolve.model.build import Runtime
from gpuresolve.model.plan import Artifact, Package, Plan
from gpuresolve.model.platform import marker_environment, wheel_tags
from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import gpus_in, kinds_in
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.source_builds import FRAMEWORKS, build_inputs, shaping_rules
from gpuresolve.util.errors import Cause, Refusal
from gpuresolve.util.requires_dist import applicable_requirements

_COMPILED = (".cu", ".hip", ".cpp", ".cc")


def gpu_runtime_of(plan: Plan, settings: Settings) -> Runtime | None:
    """The runtime to compile GPU code for. It has no release if nothing in the plan needs a particular one."""
    kinds = kinds_in(plan.targets)
    if plan.on_cpu or settings.cpu or not kinds:
        return None
    runtime = plan.runtime or settings.runtime or Runtime(kinds[0])
    return runtime if runtime.is_gpu else None


def _with_dependencies(names: Iterable[str], packages: Mapping[str, Package]) -> list[str]:
    """Return the named packages and their dependencies, each after all that it depends on."""
    seen: set[str] = set()

    def visit(name: str) -> Iterator[str]:
        if name in packages and name not in seen:
            seen.add(name)
            for dependency in packages[name].dependencies:
                yield from visit(dependency)
            yield name

    return [visited for name in names for visited in visit(name)]


class WheelBuilder:
    def __init__(
        self,
        plan: Plan,
        python: Path | None,
        settings: Settings,
        rules: Rules,
        wheels: RemoteWheels,
        open_project: ProjectFactory,
    ) -> None:
        """`python` is the interpreter of the environment, or the one that it will be made from.

        With None the wheels are for another machine, so only pure-Python ones will do, and none is editable.
        """
        self._plan, self._python, self._settings, self._rules = plan, python, settings, rules
        self._wheels, self._open_project, self._store = wheels, open_project, wheels.store()
        self._results, self._gpu_runtime = Results(self._store), gpu_runtime_of(plan, settings)
        self.packages = {
            str(canonicalize_name(package.name)): package for package in plan.packages if package.record is None
        }
        if python and len(self.packages) < len(plan.packages):
            self.packages |= self._from_conda()

    def build(self) -> Plan:
        """Return the plan with a wheel for every package, building those that it lacks."""
        check_plan_builds(self._plan, self._settings)
        # Frameworks first: an extension may be built against one that it does not list.
        for name in _with_dependencies([*self._rules[FRAMEWORKS], *self.packages], self.packages):
            if self.packages[name].needs_building:
                self.packages[name] = self._built(self.packages[name])
        packages = (
            self.packages[canonicalize_name(package.name)] if package.needs_building else package
            for package in self._plan.packages
        )
        return dataclasses.replace(self._plan, packages=tuple(packages))

    def _from_conda(self) -> dict[str, Package]:
        """The conda part is installed by now, and the prefix knows its packages by their Python names."""
        from_conda = (installed for installed in Environment(self._interpreter.prefix).installed() if installed.fixed)
        return {
            installed.name: Package(installed.name, str(installed.version), "conda", kept=True)
            for installed in from_conda
        }

    def _built(self, package: Package) -> Package:
        direct = package.direct
        if direct and self._python is None:
            direct = dataclasses.replace(direct, editable=False)
        source = Source.of_package(dataclasses.replace(package, direct=direct), self._store, self._settings)
        key = self._key(package, source, self._gpu_runtime)
        is_forced = source.editable and package.name in names_to_reinstall(self._plan, self._settings)
        wheel = (self._results.wheel(key) if key and not is_forced else None) or self._build(package, source)
        version = self._checked_version(package, wheel)
        direct = direct if isinstance(source.origin, Artifact) else source.origin
        return dataclasses.replace(package, version=version, file=wheel, direct=direct)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return inspect_python(self._python or python_like(self._plan.targets))

    def _key(self, package: Package, source: Source, gpu_runtime: Runtime | None) -> list[object] | None:
        """Return the cache key. An editable build also compiles in its folder, so the key must cover that folder."""
        is_checkout = source.editable and package.direct and package.direct.kind == "git"
        identity = None if is_checkout else source.identity()
        python = self._interpreter
        machine = [python.version.release[:2], python.free_threaded, python.cpu, platform.system(), platform.libc_ver()]
        gpus = sorted({str(gpu.value) for gpu in gpus_in(self._plan.targets)})
        frameworks = [self.packages[name] for name in self._rules[FRAMEWORKS] if name in self.packages]
        against: list[object] = [
            (package.name, package.version, package.variant, package.source) for package in frameworks
        ]
        runtime = self._plan.runtime if frameworks else gpu_runtime and gpu_runtime.line
        inputs = [str(runtime), build_inputs(self._rules), shaping_rules(package.name, self._rules)]
        return identity and ["editable" if source.editable else "wheel", identity, machine, gpus, against, inputs]

    def _build(self, package: Package, source: Source) -> Artifact:
        title, targets = f"{package.name} {package.version}", self._plan.targets
        kind: Kind = "editable" if source.editable else "wheel"
        with self._results.workspace() as work:
            tree = source.editable_tree(package.name, work) if source.editable else source.tree(work)
            project = self._open_project(package.name, title, tree, work, self._interpreter.executable, targets)
            required = project.required_frameworks
            if self._python is None and required and any(path.suffix in _COMPILED for path in tree.rglob("*")):
                raise _not_portable(package, f"is compiled against {' and '.join(required)}")
            chosen = [self.packages[name] for name in project.frameworks if name in self.packages]
            runtime = self._gpu_runtime
            gpu_build = project.recipe.gpu_build(Version(package.version), runtime)
            if self._python is None and gpu_build:
                raise _not_portable(package, "has GPU code to compile")
            if self._python and runtime:
                project.build_for(runtime, gpu_build)
            self._store.reporter.note(f"building {title}{self._describe_frameworks(chosen)}")
            project.prepare(kind, self._planned(package, project))
            wheel = project.backend.wheel(kind)
            if chosen and not wheel.name.endswith("-any.whl"):
                add_requirements(wheel, [f"{package.name}=={package.version}" for package in chosen])
            # What this wheel links may fix the runtime of the next solve, which must not compile it again.
            runtimes = [runtime, project.toolkit.release] if project.toolkit else [runtime]
            # A back end may write into the folder, so the keys are made again.
            return self._results.keep_wheel(wheel, [self._key(package, source, runtime) for runtime in runtimes])

    def _describe_frameworks(self, chosen: list[Package]) -> str:
        if not chosen:
            return ""
        gpus = [gpu.name for gpu in gpus_in(self._plan.targets)]
        names = " and ".join(f"{package.name} {package.version}" for package in chosen)
        return f" against {names}" + (f" for {', '.join(gpus)}" if gpus else "")

    def _planned(self, package: Package, project: Project) -> PlannedPackages:
        """An extension expects to be built where it will run, so it also sees its own dependencies."""
        frameworks = [name for name in project.frameworks if name in self.packages]
        if not frameworks or (self._python is None and not project.required_frameworks):
            return PlannedPackages()
        if self._python is None:
            return project.environment.choose(frameworks, Request((), ()))
        wanted = (
            self.packages[name] for name in _with_dependencies([*frameworks, *package.dependencies], self.packages)
        )
        folders = tuple(path for path in self._interpreter.sys_path if path.name in ("site-packages", "dist-packages"))
        return PlannedPackages(
            tuple(package for package in wanted if not package.needs_building), self._plan.runtime, folders
        )

    def _checked_version(self, package: Package, wheel: Artifact) -> str:
        """Check that the wheel is this package's and suits the targets, and return its version."""
        try:
            name, version, _, tags = parse_wheel_filename(wheel.filename)
        except InvalidWheelFilename as error:
            raise Refusal(f"the build of {package.name} made {wheel.filename}, which is not a wheel's name") from error
        # Only an archive's version is fixed, and even its build may add a label or a date.
        planned = Version(Version(package.version).base_version) if package.file else None
        if name != canonicalize_name(package.name) or (planned and planned != Version(version.base_version)):
            raise Refusal(f"the source of {package.name} {package.version} built {name} {version} instead")
        if self._python is None and any(tag.platform != "any" for tag in tags):
            raise _not_portable(package, "has compiled code")
        if self._python is None and tags.isdisjoint(wheel_tags(self._plan.targets[0])):
            raise _not_portable(package, f"builds only for the Python at hand ({wheel.filename})")
        if missing := self._unmet_requirements(package, wheel):
            self._store.reporter.warn(f"once built, {name} also asks for {', '.join(missing)}; add that to the request")
        return str(version)

    def _unmet_requirements(self, package: Package, wheel: Artifact) -> list[str]:
        requires, markers = self._wheels.metadata(wheel).requires, marker_environment(self._plan.targets[0])
        requirements = applicable_requirements(requires, markers)
        return [str(requirement) for requirement in requirements if not self._is_met(requirement, package)]

    def _is_met(self, requirement: Requirement, dependent: Package) -> bool:
        name = canonicalize_name(requirement.name)
        if name not in self.packages:
            return name in dependent.dependencies
        return requirement.specifier.contains(self.packages[name].version, prereleases=True)


def _not_portable(package: Package, why: str) -> Refusal:
    remedy = "Build its wheel on a machine like the target (pip wheel), and name the wheel's folder with --find-links."
    causes = [Cause("needs-compiling", f"It has no wheel for the target, and {why}.", package.name)]
    causes.append(Cause("needs-compiling", remedy, package.name))
    return Refusal(f"{package.name} {package.version} cannot be built ahead for another machine", causes)
