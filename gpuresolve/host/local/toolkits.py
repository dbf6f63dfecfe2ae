"""Decides which installed toolkits can compile for the targets. Source builds, `env` and `doctor` all ask here."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.compat.stand_in import serves
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import TOOLKITS


def toolkits_for(runtime: Runtime, libraries: Iterable[LocalLibrary]) -> list[LocalLibrary]:
    return [library for library in libraries if library.name == runtime.kind and serves(library, runtime)]


def has_compiler(toolkit: LocalLibrary, rules: Rules) -> bool:
    return Path(toolkit.path, "bin", rules[TOOLKITS][toolkit.name].compiler).is_file()


def compiler_incompatibilities(
    release: Runtime | None, targets: Sequence[Target], rules: Rules
) -> list[Incompatibility]:
    """Why what a release of a toolkit compiles would not run on the targets' GPUs and drivers."""
    build = Build(release, compilers=(release,) if release else ())
    return [reason for target in targets for reason in incompatibilities_of(build, target, rules)]


def usable_toolkits(
    runtime: Runtime, libraries: Iterable[LocalLibrary], targets: Sequence[Target], rules: Rules
) -> list[LocalLibrary]:
    """The toolkits of the runtime's major release that have a compiler which suits the targets."""
    return [
        toolkit
        for toolkit in toolkits_for(runtime, libraries)
        if has_compiler(toolkit, rules) and not compiler_incompatibilities(toolkit.build.runtime, targets, rules)
    ]
