"""Works out a machine's operating system, processor and C library from its raw facts."""

import re

from packaging.version import Version

from gpuresolve.host.detect import probe
from gpuresolve.host.detect.host_facts import HostFacts
from gpuresolve.model.detection import Fact, Findings
from gpuresolve.rules.tags import Fields, cpu_name
from gpuresolve.util.errors import BadInput

_SYSTEMS = {"linux": "linux", "win32": "windows", "darwin": "macos"}


def host_fields() -> Fields:
    """This machine's system, processor and C library, with no look at its GPUs."""
    return describe_system(HostFacts(**probe.running_system())).fields


def describe_system(host_facts: HostFacts) -> Findings:
    if host_facts.system not in _SYSTEMS:
        raise BadInput(f"{host_facts.system} is not a system that gpuresolve knows; name a whole tag with --target")
    system, findings = _SYSTEMS[host_facts.system], Findings()
    findings.record("os", system, "the running system" if host_facts.live else "assumed for a folder")
    machine, via = _machine(host_facts)
    findings.record("cpu", cpu_name(machine, system), via)
    if host_facts.macos:
        findings.record("macos", Version(".".join(host_facts.macos.split(".")[:2])), "the running system")
    if system == "linux":
        _add_libc(host_facts, findings)
    if host_facts.wsl:
        findings.facts.append(Fact("wsl", "WSL2", host_facts.wsl))
    findings.facts += [Fact(name, value, "the environment") for name, value in sorted(host_facts.variables.items())]
    return findings


def _machine(host_facts: HostFacts) -> tuple[str, str]:
    if host_facts.live:
        return host_facts.machine, "uname"
    for path, text in host_facts.matching("/proc/sys/kernel/(arch|osrelease)|/proc/driver/nvidia/version").items():
        if named := re.search(r"\b(x86_64|amd64|aarch64|arm64|ppc64le)\b", text):
            return named[1], path
    if host_facts.jetson:
        return "aarch64", host_facts.jetson
    return host_facts.machine, "this machine; the folder does not say"


def _add_libc(host_facts: HostFacts, findings: Findings) -> None:
    libc, via = host_facts.libc, "the C library in use" if host_facts.live else "the folder's files"
    if not libc and not host_facts.live:
        libc, via = probe.running_libc(), "this machine; the folder does not say"
    if named := re.match(r"(glibc|musl) (\d+\.\d+)", libc):
        findings.record(named[1], Version(named[2]), via)
