"""Rules on what source builds need beyond what they declare."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.model.target import Target
from gpuresolve.rules.loader import Rules, Section


@dataclass(frozen=True)
class Framework:
    """A distribution that extensions are compiled against, and the signs of that in their build files."""

    source: str
    files: tuple[str, ...]
    uses: str
    needs: str
    tools: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            re.compile(self.uses), re.compile(self.needs)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error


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

    def variables(self, tree: Path, targets: Sequence[Target]) -> dict[str, str]:
        """The build's environment variables. They name one GPU; code for the others comes through extras."""
        spelt = [text.format(gfx=gfx, family=gfx[:-1]) for gfx in gfx_of(targets) for text in self.gfx_spellings]
        if not self.gfx_variable or not spelt:
            return {}
        listing = source_text(tree / self.gfx_listed_in) if self.gfx_listed_in else ""
        listed = (value for value in spelt if f"'{value}'" in listing or f'"{value}"' in listing)
        return {self.gfx_variable: next(listed, spelt[0])}


@dataclass(frozen=True)
class BuildInputs:
    #: Shell patterns of environment variables.
    variables: tuple[str, ...]
    source: str


FRAMEWORKS = Section("built_against", Framework)
RECIPES = Section("recipe", Recipe)
BUILD_INPUTS = Section("build_inputs", BuildInputs)


def recipe_for(name: str, rules: Rules) -> Recipe:
    return rules[RECIPES].get(canonicalize_name(name), Recipe())


def gfx_of(targets: Sequence[Target]) -> list[str]:
    return sorted({gfx for target in targets for gfx in target.gfx})


def frameworks_of(tree: Path, declared: Iterable[Requirement], rules: Rules) -> dict[str, bool]:
    """Maps each framework that a project's build uses to whether the build requires it."""
    names = {canonicalize_name(requirement.name) for requirement in declared}
    frameworks = {}
    for name, framework in rules[FRAMEWORKS].items():
        text = "\n".join(source_text(tree / file) for file in framework.files)
        needed = name in names or bool(re.search(framework.needs, text))
        if needed or re.search(framework.uses, text):
            frameworks[name] = needed
    return frameworks


def build_inputs(rules: Rules) -> dict[str, str]:
    """The environment variables, of those that are set, that change what a build makes."""
    patterns = [pattern for inputs in rules[BUILD_INPUTS].values() for pattern in inputs.variables]
    return {name: value for name, value in os.environ.items() if any(fnmatchcase(name, text) for text in patterns)}


def source_text(file: Path) -> str:
    """A project's file, in whatever encoding; empty if there is none."""
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
