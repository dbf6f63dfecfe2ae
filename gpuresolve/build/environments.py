"""The environment that a build runs in, filled by gpuresolve's own resolver and installer."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.host.environment import Environment
from gpuresolve.host.interpreter import find_python
from gpuresolve.installer.wheels import Installer
from gpuresolve.model.build import Runtime
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.request import Installed, Request
from gpuresolve.model.target import Target
from gpuresolve.requirements.locations import direct_source
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Cause, GpuresolveError, Refusal
from gpuresolve.util.reporter import Reporter

MAX_NESTING = 8
#: Smaller downloads of build tools are not worth a line.
_NOTICEABLE = 50_000_000


@dataclass(frozen=True)
class PlannedPackages:
    """Packages that were chosen already, and that a build must see as they are: a framework and what it needs."""

    packages: tuple[Package, ...] = ()
    runtime: Runtime | None = None
    #: The site-packages folders of those that are already installed.
    folders: tuple[Path, ...] = ()


@dataclass(frozen=True)
class ToolInstaller:
    """Solves and installs what a build needs. The caller supplies it, since the tools may have to be built in turn."""

    #: This machine, with the given interpreter.
    host_target: Callable[[Path], Target]
    #: Chooses wheels, and builds the missing ones for the given interpreter.
    resolve: Callable[[Request, Path], Plan]
    wheels: Installer
    install_conda: Callable[[Request, Environment], None]


#: Takes the title of what is being built, and the prefix of its tools.
ToolInstallerFactory = Callable[[str, Path], ToolInstaller]


class BuildEnvironment:
    def __init__(
        self, title: str, prefix: Path, base: Path, targets: Sequence[Target], installer_for: ToolInstallerFactory
    ) -> None:
        """`base` is the interpreter to make it from. Nothing is made or detected until it is used."""
        self.environment = Environment(prefix)
        self._title, self.base, self.targets, self._installer_for = title, base, targets, installer_for

    @cached_property
    def _installer(self) -> ToolInstaller:
        return self._installer_for(self._title, self.environment.prefix)

    @cached_property
    def _targets(self) -> tuple[Target, ...]:
        """The tools are solved for this machine, with the targets' GPUs."""
        host = self._installer.host_target(self.base)
        return tuple(dict.fromkeys(map(host.with_gpus_of, self.targets))) or (host,)

    def choose(self, frameworks: Sequence[str], request: Request) -> PlannedPackages:
        """Choose the frameworks that the plan is likely to have, to read metadata with before there is a plan."""
        limits = [
            requirement
            for requirement in (*request.requirements, *request.constraints)
            if canonicalize_name(requirement.name) in frameworks
        ]
        wanted = dataclasses.replace(
            request,
            requirements=(*map(Requirement, frameworks), *limits),
            targets=self._targets,
            direct={name: source for name, source in request.direct.items() if name in frameworks},
        )
        plan = self._solve(wanted)
        folders = {installed.info.parent for installed in request.installed if installed.info}
        return PlannedPackages(plan.packages, plan.runtime, tuple(sorted(folders)))

    def fill(self, requirements: Sequence[Requirement], planned: PlannedPackages, fixed: Sequence[str]) -> None:
        """Install the build requirements. They may replace any of the `planned` packages but the `fixed` ones."""
        tools = tuple(requirement for requirement in requirements if canonicalize_name(requirement.name) not in fixed)
        plan = self._solve(self._request(tools, planned, fixed))
        resolved = [package for package in plan.packages if package.name not in fixed]
        remaining = [package for package in planned.packages if package.name not in {tool.name for tool in resolved}]
        missing = [package for package in remaining if not package.kept]
        plan = dataclasses.replace(plan, packages=(*resolved, *missing), removed=())
        with self._explaining():
            self._installer.wheels.install(plan, self.environment, python=self.base)
        if len(missing) < len(remaining):
            # A path file puts these after the environment's own packages.
            lines = "".join(f"import site; site.addsitedir({str(folder)!a})\n" for folder in planned.folders)
            (self.environment.site_packages / "gpuresolve-build.pth").write_text(lines)

    def _request(self, tools: Sequence[Requirement], planned: PlannedPackages, fixed: Sequence[str]) -> Request:
        present = [
            Installed(package.name, Version(package.version), fixed=True, build=package.build)
            for package in planned.packages
            if package.name in fixed
        ]
        direct = {
            str(canonicalize_name(requirement.name)): direct_source(requirement.url, Path.cwd())
            for requirement in tools
            if requirement.url
        }
        return Request(tuple(tools), self._targets, runtime=planned.runtime, direct=direct, installed=tuple(present))

    def _solve(self, request: Request) -> Plan:
        if not request.requirements:
            return Plan(self._targets, None, ())
        with self._explaining():
            return self._installer.resolve(request, self.base)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except GpuresolveError as error:
            # The ways out would be commands that install the tools, which is not what the user is after.
            causes = [Cause("build-requirement", str(error)), *error.reasons]
            raise type(error)(f"cannot get what is needed to build {self._title}", causes) from error


def python_like(targets: Sequence[Target]) -> Path:
    """An interpreter of the targets' release if this machine has one, since a setup.py may look at its own."""
    return (find_python(targets[0].python_minor) if targets else None) or Path(sys.executable)


class NestedReporter(Reporter):
    """Reports the build tools' installation only in verbose mode, and detects cycles of nested builds."""

    def __init__(self, outer: Reporter, title: str) -> None:
        self.waiting: tuple[str, ...] = (*(outer.waiting if isinstance(outer, NestedReporter) else ()), title)
        if title in self.waiting[:-1]:
            raise Refusal(f"{title} is needed to build itself: {' needs '.join(self.waiting)}")
        if len(self.waiting) > MAX_NESTING:
            raise Refusal(f"source builds wait for each other deeper than the limit of {MAX_NESTING}")
        self._outer = outer

    def note(self, text: str) -> None:
        self._outer.detail(text)

    warn = detail = note

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        with (self._outer if (total or 0) > _NOTICEABLE else Reporter()).progress(label, total) as advance:
            yield advance
