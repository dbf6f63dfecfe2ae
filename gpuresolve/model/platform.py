"""Wheel tags and marker values for a target. Every value comes from the target, and none from the host."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from packaging.tags import Tag, compatible_tags, cpython_tags, mac_platforms
from packaging.version import Version

from gpuresolve.model.target import Target
from gpuresolve.util.errors import BadInput

#: For a macOS target that names no release.
DEFAULT_MACOS = Version("14.0")

_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_WINDOWS = {"x86_64": ("win_amd64", "AMD64"), "arm64": ("win_arm64", "ARM64"), "i686": ("win32", "x86")}
_SYSTEMS = {
    "linux": ("posix", "linux", "Linux"),
    "macos": ("posix", "darwin", "Darwin"),
    "windows": ("nt", "win32", "Windows"),
}


def glibc_of_tag(platform: str) -> Version | None:
    """The glibc that a wheel's manylinux tag asks for; None for any other tag."""
    name = platform.partition("_")[0]
    match = re.match(r"manylinux_2_(\d+)_", platform)
    minor = match[1] if match else next((minor for minor, old in _LEGACY_MANYLINUX.items() if old == name), None)
    return Version(f"2.{minor}") if minor else None


def wheel_tags(target: Target) -> list[Tag]:
    """Every tag that the target can install, best first."""
    version = (target.python.major, target.python.minor)
    interpreter = f"cp{version[0]}{version[1]}"
    abi = interpreter + ("t" if target.free_threaded else "m" if version < (3, 8) else "")
    return list(_cpython_tags(version, interpreter, abi, tuple(_platforms(target))))


@cache
def _cpython_tags(version: tuple[int, int], interpreter: str, abi: str, platforms: tuple[str, ...]) -> tuple[Tag, ...]:
    """There are about a thousand, and every solve asks for them again."""
    return (*cpython_tags(version, [abi], platforms), *compatible_tags(version, interpreter, platforms))


def marker_environment(target: Target) -> dict[str, str]:
    """A value for every marker variable. An unknown patch release counts as the first, as in pip and uv."""
    os_name, sys_platform, system = _SYSTEMS[target.os]
    python = f"{target.python.major}.{target.python.minor}.{target.python.micro}"
    return {
        "implementation_name": "cpython",
        "implementation_version": python,
        "os_name": os_name,
        "platform_machine": _windows(target)[1] if target.os == "windows" else target.cpu,
        "platform_python_implementation": "CPython",
        "platform_release": _kernel_release(target),
        "platform_system": system,
        "platform_version": "",
        "python_full_version": python,
        "python_version": f"{target.python.major}.{target.python.minor}",
        "sys_platform": sys_platform,
    }


def narrowest(targets: Sequence[Target]) -> Target:
    """The first target with the oldest libc, macOS and Python of them all, so that its wheels run on all."""
    first = targets[0]
    if len(kinds := list(dict.fromkeys(map(platform_kind, targets)))) > 1:
        raise BadInput(f"one environment cannot serve both {kinds[0]} and {kinds[1]}; make one for each")
    return replace(
        first,
        python=min(target.python for target in targets),
        glibc=min((target.glibc for target in targets if target.glibc), default=None),
        musl=min((target.musl for target in targets if target.musl), default=None),
        macos=min(target.macos or DEFAULT_MACOS for target in targets) if first.os == "macos" else None,
    )


def platform_kind(target: Target) -> str:
    """The system, CPU, kind of libc and Python. Targets can share an environment only if these are equal."""
    return f"{target.platform}{'-musl' if target.musl else ''}-python+{target.python_minor}"


def _platforms(target: Target) -> Iterator[str]:
    if target.os == "windows":
        yield _windows(target)[0]
    elif target.os == "macos":
        macos = target.macos or DEFAULT_MACOS
        yield from mac_platforms((macos.major, macos.minor), target.cpu)
    else:
        yield from _linux_platforms(target)


def _linux_platforms(target: Target) -> Iterator[str]:
    if target.musl:
        yield from (f"musllinux_1_{minor}_{target.cpu}" for minor in range(target.musl.minor, -1, -1))
    if target.glibc:
        oldest = 5 if target.cpu in ("x86_64", "i686") else 17
        for minor in range(target.glibc.minor, oldest - 1, -1):
            yield f"manylinux_2_{minor}_{target.cpu}"
            if minor in _LEGACY_MANYLINUX:
                yield f"{_LEGACY_MANYLINUX[minor]}_{target.cpu}"
    yield f"linux_{target.cpu}"


def _windows(target: Target) -> tuple[str, str]:
    return _WINDOWS.get(target.cpu, (f"win_{target.cpu}", target.cpu))


def _kernel_release(target: Target) -> str:
    """Markers compare it as a version to tell macOS releases apart. A tag says nothing of a Linux kernel."""
    if target.os != "macos":
        return "10" if target.os == "windows" else "0"
    macos = target.macos or DEFAULT_MACOS
    # Apple's numbers went from 10.15 to 11, and from 15 to 26; Darwin's kept counting.
    darwin = macos.minor + 4 if macos.major == 10 else macos.major + 9 if macos.major < 26 else macos.major - 1
    return f"{darwin}.0.0"
