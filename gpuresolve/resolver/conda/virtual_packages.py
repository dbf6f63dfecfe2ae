"""Targets in conda's terms. Nothing here looks at the host."""

from collections.abc import Sequence

import rattler
from rattler.exceptions import ParseSubdirError

from gpuresolve.compat.vendors import vendors
from gpuresolve.model.build import Runtime
from gpuresolve.model.target import Target
from gpuresolve.util.errors import BadInput, Refusal

_SYSTEMS = {"linux": "linux", "windows": "win", "macos": "osx"}
# A target does not carry its kernel. This is the one of the oldest distribution with glibc 2.28.
_KERNEL = "4.18"
_WINDOWS = "10"


def subdir(target: Target) -> str:
    """`linux-64`, `osx-arm64`."""
    if target.musl:
        raise Refusal(f"conda packages unsupported on musl+{target.musl}: they need glibc")
    return subdir_of(target.platform)


def subdir_of(platform: str) -> str:
    system, _, cpu = platform.partition("-")
    name = {"x86_64": "64", "aarch64": "aarch64" if system == "linux" else "arm64"}.get(cpu, cpu)
    try:
        return str(rattler.Subdir(f"{_SYSTEMS[system]}-{name}"))
    except (KeyError, ParseSubdirError):
        raise BadInput(f"conda has no packages for {platform}") from None


def virtual_versions(targets: Sequence[Target], runtime: Runtime | None) -> dict[str, str]:
    """The virtual packages that every target has, by name."""
    system = targets[0].os
    versions = {"__win": _WINDOWS} if system == "windows" else {"__unix": "0"}
    if system == "linux":
        versions["__linux"] = _KERNEL
    if libcs := [target.glibc for target in targets if target.glibc]:
        versions["__glibc"] = str(min(libcs))
    if releases := [target.macos for target in targets if target.macos]:
        versions["__osx"] = str(min(releases))
    if runtime and runtime.is_gpu:
        versions |= vendors()[runtime.kind].virtual_packages(targets, runtime)
    return versions


def virtual_packages(
    targets: Sequence[Target], runtime: Runtime | None, archspec: str | None = None
) -> list[rattler.GenericVirtualPackage]:
    packages = [(name, version, "0") for name, version in virtual_versions(targets, runtime).items()]
    # By default the baseline of the CPU family, since a target does not say which extensions it has.
    packages.append(("__archspec", "1", archspec or targets[0].cpu))
    return [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build))
        for name, version, build in packages
    ]
