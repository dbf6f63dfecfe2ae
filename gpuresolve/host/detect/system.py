"""The operating system, processor and C library of a surveyed machine."""

import re

from packaging.version import Version

from gpuresolve.host.detect import probe
from gpuresolve.host.detect.host_facts import Survey
from gpuresolve.model.detection import Fact, Findings
from gpuresolve.rules.tags import Fields, cpu_name
from gpuresolve.util.errors import BadInput

_SYSTEMS = {"linux": "linux", "win32": "windows", "darwin": "macos"}


def host_fields() -> Fields:
    """This machine's system, processor and C library, with no look at its GPUs."""
    return describe_system(Survey(**probe.running_system())).fields


def describe_system(survey: Survey) -> Findings:
    if survey.system not in _SYSTEMS:
        raise BadInput(f"{survey.system} is not a system that gpuresolve knows; name a whole tag with --target")
    system, found = _SYSTEMS[survey.system], Findings()
    found.record("os", system, "the running system" if survey.live else "assumed for a folder")
    machine, via = _machine(survey)
    found.record("cpu", cpu_name(machine, system), via)
    if survey.macos:
        found.record("macos", Version(".".join(survey.macos.split(".")[:2])), "the running system")
    if system == "linux":
        _add_libc(survey, found)
    if survey.wsl:
        found.facts.append(Fact("wsl", "WSL2", survey.wsl))
    found.facts += [Fact(name, value, "the environment") for name, value in sorted(survey.variables.items())]
    return found


def _machine(survey: Survey) -> tuple[str, str]:
    if survey.live:
        return survey.machine, "uname"
    for path, text in survey.matching("/proc/sys/kernel/(arch|osrelease)|/proc/driver/nvidia/version").items():
        if named := re.search(r"\b(x86_64|amd64|aarch64|arm64|ppc64le)\b", text):
            return named[1], path
    return ("aarch64", survey.jetson) if survey.jetson else (survey.machine, "this machine; the folder does not say")


def _add_libc(survey: Survey, found: Findings) -> None:
    libc, via = survey.libc, "the C library in use" if survey.live else "the folder's files"
    if not libc and not survey.live:
        libc, via = probe.running_libc(), "this machine; the folder does not say"
    if named := re.match(r"(glibc|musl) (\d+\.\d+)", libc):
        found.record(named[1], Version(named[2]), via)
