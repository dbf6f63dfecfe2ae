"""Rules on what source builds need beyond what they declare."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.libraries import Clause
from gpuresolve.rules.loader import Rules, Section, check_patterns
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.files import text_or_nothing
from gpuresolve.util.globs import matches_any


def _check_tools(tools: Iterable[str]) -> None:
    for tool in tools:
        try:
            Requirement(tool)
        except InvalidRequirement:
            raise ValueError(f"tools: {tool!r} is not a requirement") from None


@dataclass(frozen=True)
class Framework:
    """A distribution that extensions are compiled against, and the signs of that in their build files."""

    source: str
    files: tuple[str, ...]
    uses: str
    needs: str
    tools: tuple[str, ...] = ()
    #: Its builds that use the C++11 ABI of libstdc++. Prebuilt extensions are named for the ABI.
    cxx11_abi: tuple[Clause, ...] = ()
    #: An installed file that states the ABI, relative to site-packages.
    abi_stated_in: str | None = None

    def __post_init__(self) -> None:
        check_patterns(self.uses, self.needs)
        _check_tools(self.tools)

    def has_cxx11_abi(self, version: Version, runtime: Runtime | None) -> bool:
        return any(clause.covers(version, runtime) for clause in self.cxx11_abi)


@dataclass(frozen=True)
class CompilerSource:
    """Packages that make up a CUDA toolkit. `{release}` stands for its release, such as 12.4."""

    backend: Literal["pip", "conda"]
    runtimes: tuple[Runtime, ...]
    requires: tuple[str, ...]
    #: The package with the headers and link library of each library that a build may link.
    libraries: dict[str, str]
    #: A shell pattern for the folder that holds `bin/nvcc`, relative to the prefix.
    home: str = "."


@dataclass(frozen=True)
class Compiler:
    """`[compiler.nvcc]`: the signs that a build runs nvcc, and where to get one."""

    source: str
    files: tuple[str, ...]
    uses: str
    fetch: tuple[CompilerSource, ...]

    def __post_init__(self) -> None:
        check_patterns(self.uses)

    def is_used_by(self, tree: Path) -> bool:
        is_named = any(re.search(self.uses, text_or_nothing(tree / file)) for file in self.files)
        return is_named and any(tree.rglob("*.cu"))


@dataclass(frozen=True, kw_only=True)
class GpuBuild(Clause):
    """How some releases of a project are built for one runtime."""

    #: `{sm}` stands for the targets' architectures (`75;86`), and `{sm_families}` for their families (`70;80`).
    variables: dict[str, str] = field(default_factory=dict)
    #: The `library` rules of what the result links, or "driver".
    links: tuple[str, ...] = ()
    min_sm: int | None = None

    def environment(self, targets: Sequence[Target]) -> dict[str, str]:
        """The user's own values win. In a list of options they come last, where they override these."""
        numbers = sorted({sm for target in targets for sm in target.sm})
        families = sorted({sm // 10 * 10 for sm in numbers})
        variables = {}
        for name, template in self.variables.items():
            value = template.replace("{sm}", ";".join(map(str, numbers)))
            value = value.replace("{sm_families}", ";".join(map(str, families)))
            own = os.environ.get(name, "")
            variables[name] = f"{value} {own}".strip() if value.startswith("-") else own or value
        return variables


@dataclass(frozen=True)
class Recipe:
    """`[recipe.<distribution>]`: what one project's build needs and does not declare."""

    source: str = ""
    #: Requirements of the build that the project leaves out.
    tools: tuple[str, ...] = ()
    #: It tells the build which AMD GPU to build for. Such a project's metadata depends on the GPU too.
    gfx_variable: str | None = None
    gfx_spellings: tuple[str, ...] = ("gfx{gfx}",)
    #: The project's file in which the spellings that it accepts stand in quotes.
    gfx_listed_in: str | None = None
    gpu_builds: tuple[GpuBuild, ...] = ()
    #: Its wheels on the default index, and any build that `gpu_builds` does not cover, use the CPU only.
    cpu_by_default: bool = False
    #: Its kernels have no version for the CPU.
    needs_gpu: bool = False

    def __post_init__(self) -> None:
        _check_tools(self.tools)
        for text in self.gfx_spellings:
            if not re.fullmatch(r"([^{}]|\{(gfx|family)\})*", text):
                raise ValueError(f"gfx_spellings may hold only {{gfx}} and {{family}} in braces, not {text!r}")

    def gpu_build(self, version: Version, runtime: Runtime | None) -> GpuBuild | None:
        return next((build for build in self.gpu_builds if runtime and build.covers(version, runtime)), None)

    def variables(self, tree: Path, targets: Sequence[Target]) -> dict[str, str]:
        """The build's environment variables. They name one GPU; code for the others comes through extras."""
        spelt = [text.format(gfx=gfx, family=gfx[:-1]) for gfx in gfx_of(targets) for text in self.gfx_spellings]
        if not self.gfx_variable or not spelt:
            return {}
        listing = text_or_nothing(tree / self.gfx_listed_in) if self.gfx_listed_in else ""
        listed = (value for value in spelt if f"'{value}'" in listing or f'"{value}"' in listing)
        return {self.gfx_variable: next(listed, spelt[0])}


@dataclass(frozen=True)
class BuildInputs:
    """The environment variables that change a build's result, and so belong in its cache key."""

    #: Shell patterns of environment variables.
    variables: tuple[str, ...]
    source: str


FRAMEWORKS = Section("built_against", Framework)
RECIPES = Section("recipe", Recipe)
COMPILERS = Section("compiler", Compiler)
BUILD_INPUTS = Section("build_inputs", BuildInputs)


def recipe_for(name: str, rules: Rules) -> Recipe:
    return rules[RECIPES].get(canonicalize_name(name), Recipe())


def shaping_rules(name: str, rules: Rules) -> list[object]:
    """The rules that shape a project's build, for the keys of what is cached from it."""
    return [repr(recipe_for(name, rules)), repr(rules[FRAMEWORKS]), repr(rules[COMPILERS])]


def gfx_of(targets: Sequence[Target]) -> list[str]:
    return sorted({gfx for target in targets for gfx in target.gfx})


def frameworks_of(tree: Path, declared: Iterable[Requirement], rules: Rules) -> dict[str, bool]:
    """Maps each framework that a project's build uses to whether the build requires it."""
    names = {canonicalize_name(requirement.name) for requirement in declared}
    frameworks = {}
    for name, framework in rules[FRAMEWORKS].items():
        text = "\n".join(text_or_nothing(tree / file) for file in framework.files)
        needed = name in names or bool(re.search(framework.needs, text))
        if needed or re.search(framework.uses, text):
            frameworks[name] = needed
    return frameworks


def build_inputs(rules: Rules) -> dict[str, str]:
    """The environment variables, of those that are set, that change what a build makes."""
    patterns = tuple(pattern for inputs in rules[BUILD_INPUTS].values() for pattern in inputs.variables)
    return {name: value for name, value in os.environ.items() if matches_any(name, patterns)}
