"""The rules on the vendors' releases and GPU architectures, and which driver each CUDA release needs."""

import functools
from collections.abc import Mapping
from typing import Any

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.model.vendors import VENDOR_NAMES
from gpuresolve.rules.loader import RELEASE_KEY, Rules, Section
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class CudaRelease:
    #: The first Linux driver that fully supports the release. Its first number is the branch.
    driver: str
    source: str
    #: The oldest driver that runs the release's machine code, where that is not the major's first driver.
    floor: str | None = None

    def __post_init__(self) -> None:
        for driver in (self.driver, self.floor or self.driver):
            Version(driver)


@dataclass(frozen=True)
class Sm:
    """An NVIDIA GPU architecture. The key is its compute capability, such as 86."""

    generation: str
    #: The first and last CUDA releases that compile for it.
    first: Runtime
    source: str
    last: Runtime | None = None
    #: The last driver branch that drives it.
    last_driver: int | None = None
    #: Tegra parts take only their own machine code, until the release named by `shares_from`.
    tegra: bool = False
    shares_from: Runtime | None = None
    #: The same device under another CUDA release's numbering.
    also: int | None = None


@dataclass(frozen=True)
class GfxGeneric:
    """An AMD target, such as gfx11-generic, whose code runs on several GPUs."""

    members: tuple[str, ...]
    source: str


@dataclass(frozen=True)
class GfxOverride:
    """A value of HSA_OVERRIDE_GFX_VERSION that is known to be dependable."""

    value: str
    runs_as: str
    source: str


@dataclass(frozen=True)
class MajorRelease:
    """`[rocm.7]`, and likewise for any vendor whose releases have no facts of their own."""

    source: str


CUDA = Section("cuda", CudaRelease, RELEASE_KEY)
SM = Section("sm", Sm, r"\d+")
GFX_GENERIC = Section("gfx_generic", GfxGeneric)
GFX_OVERRIDE = Section("gfx_override", GfxOverride)
RELEASES: dict[str, Section[Any]] = {kind: Section(kind, MajorRelease, r"\d+(\..*)?") for kind in VENDOR_NAMES}
RELEASES["cuda"] = CUDA


def majors(kind: str, rules: Rules) -> set[int]:
    """The major releases of a vendor's runtime."""
    return {int(number.partition(".")[0]) for number in rules[RELEASES[kind]]}


@functools.lru_cache(maxsize=1)
def cuda_releases(rules: Rules) -> Mapping[Runtime, CudaRelease]:
    """Every known release, oldest first."""
    releases = {Runtime.parse(f"cuda+{number}"): release for number, release in rules[CUDA].items()}
    return dict(sorted(releases.items(), key=lambda pair: pair[0].release))


def driver_for(cuda: Runtime, rules: Rules) -> str | None:
    """The first driver that fully supports a release, PTX included. `cuda+12` means 12.0."""
    later = (release for known, release in cuda_releases(rules).items() if known.release >= cuda.release)
    return next((release.driver for release in later), None)


def branch_for(cuda: Runtime, rules: Rules) -> str | None:
    """The branch of that driver: `570` for `cuda+12.8`."""
    driver = driver_for(cuda, rules)
    return driver and driver.partition(".")[0]


def driver_floor(cuda: Runtime, rules: Rules) -> str | None:
    """The oldest driver that runs machine code built with a release, through minor-version compatibility."""
    release = rules[CUDA].get(cuda.number)
    return release.floor if release and release.floor else driver_for(cuda.line, rules)
