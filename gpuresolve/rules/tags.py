"""Parses platform tags. `str(target)` writes them."""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import VENDOR_NAMES, VendorNames, gpu_fields
from gpuresolve.rules.drivers import with_implied_driver
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean

#: Values for some of a `Target`'s fields, by field name.
Fields = dict[str, Any]

EXAMPLE = "linux-x86_64-glibc+2.28-python+3.12-driver+535-sm+70"
MAX_LENGTH = 1000

_SYSTEMS = {"linux": "linux", "windows": "windows", "win": "windows", "macos": "macos", "osx": "macos"}
_CPUS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"} | {
    name: name for name in ("ppc64le", "s390x", "riscv64", "i686", "armv7l", "loongarch64")
}


def _python(text: str) -> Fields:
    return {"python": Version(text.removesuffix("t")), "free_threaded": text.endswith("t")}


def _release(kind: str, text: str) -> Fields:
    # A driver for "CUDA 12" is only known to reach 12.0.
    return {kind: Runtime.parse(f"{kind}+{text}{'.0' if VENDOR_NAMES[kind].driver_field else ''}")}


def _archs(names: VendorNames, text: str) -> Fields:
    values = sorted(set(text.split(",")) - {""}, key=lambda value: (len(value), value))
    return {names.arch_field: tuple(map(names.arch_type, values))}


def _verbatim(name: str, text: str) -> Fields:
    return {name: text}


_DRIVER = r"[1-9]\d{2,3}(\.\d{1,4}){0,2}"
_RELEASE = r"[1-9]\d?(\.\d{1,2}){0,2}"


@cache
def _grammar() -> dict[str, tuple[str, str, Callable[[str], Fields]]]:
    """For each tag field: a regular expression for its value, an example, and the function that parses it."""
    grammar: dict[str, tuple[str, str, Callable[[str], Fields]]] = {
        "macos": (_RELEASE, "14.0", lambda text: {"os": "macos", "macos": Version(text)}),
        "glibc": (r"2\.\d{1,2}", "2.28", lambda text: {"glibc": Version(text)}),
        "musl": (r"1\.\d(\.\d{1,2})?", "1.2", lambda text: {"musl": Version(text[:3])}),
        "python": (r"3\.\d{1,2}(\.\d{1,2})?t?", "3.12", _python),
    }
    for kind, names in VENDOR_NAMES.items():
        if names.driver_field:
            grammar[names.driver_field] = _DRIVER, "535 or 535.104.05", partial(_verbatim, names.driver_field)
        grammar[kind] = _RELEASE, names.release_example, partial(_release, kind)
        pattern, example = names.arch_pattern, f"{names.arch_examples[0]} or {','.join(names.arch_examples)}"
        grammar[names.arch_field] = rf"{pattern}(,{pattern})*", example, partial(_archs, names)
    return grammar


def parse_target(text: str, rules: Rules) -> Target:
    """Parses a complete tag."""
    fields = parse_fields(text)
    missing = [name for name in ("os", "cpu", "python") if name not in fields]
    if fields.get("os") == "linux" and not fields.keys() & {"glibc", "musl"}:
        missing.append("glibc")
    if missing:
        raise BadInput(f"the tag {text!r} lacks {' and '.join(missing)}; a complete one is {EXAMPLE}")
    return make_target(fields, rules)


def make_target(fields: Fields, rules: Rules) -> Target:
    """The target with these fields, in which `driver` and `cuda` imply each other."""
    target = Target(fields["os"], "", fields["python"]).updated(fields | {"cpu": cpu_name(fields["cpu"], fields["os"])})
    if target.os != "linux" and (target.glibc or target.musl):
        raise BadInput(f"a {target.os} target has no {'glibc' if target.glibc else 'musl'}")
    if target.os == "macos" and any(map(target.get, gpu_fields())):
        raise BadInput(f"neither {' nor '.join(names.title for names in VENDOR_NAMES.values())} runs on macOS")
    return with_implied_driver(target, rules)


def parse_fields(text: str) -> Fields:
    """Parses a tag that may be incomplete. Case and order do not matter."""
    if len(text) > MAX_LENGTH:
        raise BadInput(f"a tag is at most {MAX_LENGTH} characters long")
    fields: Fields = {}
    for part in text.strip().lower().replace("x86-64", "x86_64").split("-"):
        parsed = _parse_part(part, text)
        if twice := [name for name in parsed if fields.get(name, parsed[name]) != parsed[name]]:
            raise BadInput(f"the tag {text!r} gives {twice[0]} twice")
        fields |= parsed
    if {"glibc", "musl"} <= fields.keys():
        raise BadInput(f"the tag {text!r} gives both glibc and musl")
    return fields


def parse_field(name: str, value: str, where: str) -> Fields:
    """Parses one field's value, from a tag, a flag or a file."""
    pattern, example, parse = _grammar()[name]
    if not re.fullmatch(pattern, value, re.ASCII):
        raise BadInput(f"{where}: {name} should be like {example}, not {value!r:.40}")
    return parse(value)


def arch_fields(archs: Iterable[str]) -> Fields:
    """Every vendor's architecture field, for GPUs given as `sm_70` and `gfx90a`."""
    archs = set(archs)
    fields: Fields = {}
    for names in VENDOR_NAMES.values():
        values = (arch.removeprefix(names.arch_prefix) for arch in archs if arch.startswith(names.arch_prefix))
        fields |= _archs(names, ",".join(values))
    return fields


def looks_like_tag(text: str) -> bool:
    """Whether the text is meant as a tag, well formed or not."""
    parts = text.strip().lower().split("-")
    return "+" in text or all(part in _SYSTEMS or part in _CPUS for part in parts)


def cpu_name(machine: str, system: str) -> str:
    """The name that a system's own wheels use for a processor."""
    name = _CPUS.get(machine.lower(), machine.lower())
    return "arm64" if name == "aarch64" and system != "linux" else name


def _parse_part(part: str, tag: str) -> Fields:
    name, _, value = part.partition("+")
    if part in _SYSTEMS:
        return {"os": _SYSTEMS[part]}
    if part in _CPUS:
        return {"cpu": _CPUS[part]}
    if name in _grammar():
        return parse_field(name, value, f"the tag {tag!r}")
    hint = did_you_mean(name, [*_grammar(), *_SYSTEMS, *_CPUS]) or f"; a tag reads {EXAMPLE}"
    raise BadInput(f"the tag {tag!r} has an unknown part {part!r}{hint}")
