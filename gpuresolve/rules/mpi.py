"""Rules on MPI implementations, and on the packages that load one."""

from dataclasses import field

from packaging.version import Version

from gpuresolve.rules.loader import Rules, Section, check_patterns
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True, kw_only=True)
class Mpi:
    """One implementation. Paths are shell patterns, relative to the library's folder unless noted."""

    title: str
    source: str
    #: The wheel and conda package with the same ABI, and the name by which programs ask for that ABI.
    distribution: str
    soname: str
    files: tuple[str, ...]
    #: A library that links one of these is no other implementation, whatever its name.
    links: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    includes: tuple[str, ...] = ("../include",)
    #: Regular expressions for the macros in mpi.h that state its version.
    macros: tuple[str, ...]
    #: Only those macros tell it from another implementation.
    needs_header: bool = False
    #: Names in the prefix's `bin`.
    launchers: tuple[str, ...] = ("mpiexec",)
    #: By kind of runtime, the signs of GPU support: a macro in `gpu_headers`, a file, or a library that it links.
    gpu_macros: dict[str, str] = field(default_factory=dict)
    gpu_headers: tuple[str, ...] = ()
    gpu_files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    gpu_links: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_patterns(*self.macros, *self.gpu_macros.values())


@dataclass(frozen=True, kw_only=True)
class MpiBinding:
    """A package that needs an MPI and does not declare it. The key is its name."""

    source: str
    #: From this release on, its wheels work with any implementation and bring none.
    wheels_since: Version
    #: The distribution to add when the target has no MPI.
    download: str
    #: The variable that names the library to load, and the names that are tried without it.
    variable: str
    opens: tuple[str, ...]
    #: The path of its extension module in site-packages, up to the first dot.
    module: str


MPIS = Section("mpi", Mpi)
MPI_BINDINGS = Section("mpi_binding", MpiBinding)

#: The version of a local MPI that has no header to state one.
UNKNOWN_VERSION = "0"
#: conda-forge's package that every MPI depends on. In `Request.provided`, it says that conda supplies an MPI.
CONDA_MPI = "mpi"


def mpi_distributions(rules: Rules) -> list[str]:
    return list(dict.fromkeys(rule.distribution for rule in rules[MPIS].values()))
