"""Rules on conda: what it calls each library, and the channels and package names that environment files use."""

import re
from collections.abc import Iterable

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.rules.libraries import LIBRARIES, Clause, Library, key_of, library_of
from gpuresolve.rules.loader import Rules, Section
from gpuresolve.util.dataclass import dataclass

#: The package whose version is an environment's CUDA release.
CUDA_VERSION = "cuda-version"
#: The whole toolkit in one package, as it came before `SPLIT_TOOLKIT`.
BUNDLE = "cudatoolkit"
SPLIT_TOOLKIT = Runtime("cuda", (12,))


@dataclass(frozen=True, kw_only=True)
class Coverage(Clause):
    """The GPU architectures that a recipe builds for. A measurement on the same platform overrides it."""

    cpu: str
    sass: tuple[str, ...]
    ptx: tuple[str, ...] = ()


@dataclass(frozen=True)
class CondaLibrary:
    """The conda side of the `library` rule with the same key."""

    #: The packages that carry the library's version, and are held to the fit rule.
    packages: tuple[str, ...]
    source: str
    #: What the library's own name means; by default the first package. A version applies to the first of them.
    request: tuple[str, ...] = ()
    #: The packages that `index build` measures. For each release, the first that exists holds the GPU code.
    code_in: tuple[str, ...] = ()
    #: Older releases are not measured. By default it is the library's `since`.
    measure_since: Version | None = None
    #: It is part of `BUNDLE`.
    bundled: bool = False
    #: Links to a copy that is installed on the target can take the place of its packages.
    local: bool = True
    coverage: tuple[Coverage, ...] = ()

    def __post_init__(self) -> None:
        if not self.packages:
            raise ValueError("packages is empty")

    def requested(self, runtime: Runtime | None) -> tuple[str, ...]:
        return (BUNDLE,) if self.bundled and is_bundled(runtime) else self.request or self.packages[:1]


@dataclass(frozen=True)
class ReplacedChannel:
    """A channel that environment files still list, and that conda-forge replaces."""

    #: Ends the sentence "The channel ...".
    why: str
    source: str


@dataclass(frozen=True)
class RuntimeHint:
    """A package such as `pytorch-cuda` or `cpuonly`, which people list in order to choose a runtime."""

    source: str
    runtime: Runtime | None = None
    #: Its version is the runtime's release.
    versioned: bool = False
    #: The packages that are installed in its place.
    becomes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PythonName:
    """The Python distributions in a conda package, where their names differ from the package's."""

    distributions: tuple[str, ...]
    source: str


CONDA = Section("conda", CondaLibrary)
REPLACED_CHANNELS = Section("conda_channel", ReplacedChannel)
RUNTIME_HINTS = Section("conda_wish", RuntimeHint)
PYTHON_NAMES = Section("conda_name", PythonName)


def is_bundled(runtime: Runtime | None) -> bool:
    """Whether conda ships this CUDA release as the single package `cudatoolkit`."""
    return bool(runtime and runtime.kind == "cuda" and () < runtime.release < SPLIT_TOOLKIT.release)


def wheel_library(name: str, rules: Rules) -> tuple[str, Library] | None:
    """The key and rule of the project that a conda package with no `conda` rule is part of, by its name.

    conda-forge splits a project into NAME, libNAME and py-NAME. What the rule says of wheels does not hold for them,
    but what it says of the project does: that it runs on the CPU too, or hands the driver PTX.
    """
    project = re.sub(r"^(lib|py-)", "", name)
    library = rules[LIBRARIES].get(project)
    if library and project in library.request.get("cpu", ()):
        return project, library
    return library_of(project, rules) or library_of(name, rules)


def jit_keys(names: Iterable[str], rules: Rules) -> set[str]:
    """The keys of those libraries among the conda packages that hand the driver PTX."""
    listed = library_keys(rules)
    keys = {listed.get(name) or (wheel_library(name, rules) or ("",))[0] for name in names}
    return {key for key in keys if key in rules[LIBRARIES] and rules[LIBRARIES][key].driver_jit}


def library_key(name: str, rules: Rules) -> str | None:
    """The key of the library that a wheel or a conda package belongs to."""
    return key_of(name, rules) or library_keys(rules).get(name)


def library_keys(rules: Rules) -> dict[str, str]:
    """Maps each conda package that a rule lists to the key of its library."""
    return {package: key for key, rule in rules[CONDA].items() for package in rule.packages}
