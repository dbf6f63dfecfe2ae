"""Turns what people write into conda specs, and finds the runtime that their words ask for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError, PackageNameMatcherParseError

from gpuresolve.fetch.conda.records import runtime_in_build
from gpuresolve.model.build import Runtime
from gpuresolve.rules.conda import BUNDLE, CONDA, CUDA_VERSION, RUNTIME_HINTS, is_bundled, library_keys
from gpuresolve.rules.libraries import LIBRARIES, STACKS, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput

_SPEC = re.compile(r"(?:(?P<channel>.+)::)?(?P<name>[\w.-]+)\s*(?:\[(?P<extras>[\w,\s-]*)\])?(?P<rest>.*)", re.DOTALL)
# conda and mamba take `>=2=cuda*`; rattler wants a space there.
_BUILD_AFTER_RANGE = re.compile(r"^(\s*[<>!~]=?[^=\s]*[\w*])=(?=[\w*]+$)")
MAX_SPEC_CHARACTERS = 1000


@dataclass(frozen=True)
class CondaSpec:
    """One package that was asked for."""

    name: str
    #: What follows the name in a conda spec: `>=2,<3`, `=2.5=cuda*`.
    rest: str = ""
    channel: str | None = None
    #: The words that it came from, and the file that holds them.
    typed: str = ""
    file: Path | None = None
    #: The key of its library, where the package's name depends on the runtime.
    library: str | None = None

    def spec(self, runtime: Runtime | None, rules: Rules) -> MatchSpec:
        name = rules[CONDA][self.library].requested(runtime)[0] if self.library else self.name
        if name == BUNDLE and self.library and self.library != "cuda":
            return MatchSpec(name)  # A library's own version says nothing of the toolkit's.
        if name == BUNDLE and runtime and runtime.release and not is_bundled(runtime):
            name = CUDA_VERSION
        return MatchSpec(name + self.rest)

    @property
    def version(self) -> str | None:
        return MatchSpec(self.name + self.rest).version

    @property
    def build(self) -> str | None:
        return MatchSpec(self.name + self.rest).build

    @property
    def in_any_build(self) -> MatchSpec:
        return MatchSpec(self.name + self.without_build().rest)

    def is_toolkit(self, rules: Rules) -> bool:
        """Whether its version is the runtime's release, as in `cudatoolkit=11.8`."""
        hint = rules[RUNTIME_HINTS].get(self.name)
        return bool(hint and hint.versioned)

    def without_build(self) -> "CondaSpec":
        return replace(self, rest=f" {self.version}" if self.version else "")


@dataclass(frozen=True)
class RuntimeHint:
    """The runtime that a spec such as `cudatoolkit=11.8` or `cpuonly` implies."""

    runtime: Runtime
    typed: str


def translate(typed: str, rules: Rules, file: Path | None = None) -> Iterator[CondaSpec | RuntimeHint]:
    """What one spec, library name or stack name stands for."""
    yield from _expand(*_parse(typed, file), rules, ())


def _parse(typed: str, file: Path | None) -> tuple[CondaSpec, str]:
    where = f"{file}: " if file else ""
    match = _SPEC.fullmatch(typed.strip()) if len(typed) <= MAX_SPEC_CHARACTERS else None
    if not match:
        raise BadInput(f"{where}{typed!r:.80} is not a conda spec such as numpy=2.1")
    name, rest = match["name"].lower(), _BUILD_AFTER_RANGE.sub(r"\1 ", match["rest"])
    rest = rest if rest.startswith("[") else f" {rest.strip()}".rstrip()
    try:
        MatchSpec(name + rest)
    except (InvalidMatchSpecError, PackageNameMatcherParseError) as error:
        raise BadInput(f"{where}{typed!r:.80} is not a conda spec such as numpy=2.1: {error}") from error
    return CondaSpec(name, rest, match["channel"], typed, file), match["extras"] or ""


def _expand(root: CondaSpec, extras: str, rules: Rules, stacks: tuple[str, ...]) -> Iterator[CondaSpec | RuntimeHint]:
    if root.name in rules[STACKS] and root.name not in stacks:
        for position, member in enumerate(rules[STACKS][root.name].requires):
            part, part_extras = _parse(member, root.file)
            rest = root.rest if position == 0 and root.rest else part.rest
            yield from _expand(replace(root, name=part.name, rest=rest), part_extras, rules, (*stacks, root.name))
        return
    if implied := _implied_runtime(root, extras, rules):
        yield RuntimeHint(implied, root.typed)
    if hint := rules[RUNTIME_HINTS].get(root.name):
        for name in hint.becomes:
            key = "cuda" if name == rules[CONDA]["cuda"].packages[0] else None
            yield replace(root if name == root.name else root.without_build(), name=name, library=key)
    elif key := _library_key(root.name, rules):
        first, *others = rules[CONDA][key].requested(None)
        yield replace(root, name=first, library=key)
        yield from (replace(root, name=name, rest="") for name in others)
    elif extras:
        raise BadInput(f"{root.typed}: conda packages have no extras; list it under `pip:` or name what it needs")
    else:
        yield root


def _library_key(name: str, rules: Rules) -> str | None:
    """The library that a name means, if it is one that users ask for or the name of one of its wheels."""
    library = rules[LIBRARIES].get(name)
    if library and (library.request or name in library.distributions):
        return name if name in rules[CONDA] else None
    owner = library_of(name, rules)
    return owner[0] if owner and owner[0] in rules[CONDA] and name not in library_keys(rules) else None


def _implied_runtime(root: CondaSpec, extras: str, rules: Rules) -> Runtime | None:
    hint = rules[RUNTIME_HINTS].get(root.name)
    if hint and hint.runtime:
        pinned = re.fullmatch(r"(?:==)?(\d+)(?:\.(\d+))?[.\d*]*", root.version or "") if hint.versioned else None
        return Runtime(hint.runtime.kind, tuple(int(n) for n in pinned.groups() if n)) if pinned else hint.runtime
    if hint or root.name in library_keys(rules) or _library_key(root.name, rules):
        if spelt := runtime_in_build(root.build or extras):
            # The release in a build string is the oldest that the build takes, so it fixes only the line.
            return spelt.line
        owner = library_of(root.name, rules)
        if owner and "{" not in owner[1].distributions.get(root.name, "{"):
            return owner[1].implied_runtime(root.name, Version("0"))
    return None


def combine(hints: Sequence[RuntimeHint]) -> RuntimeHint | None:
    """The one runtime that all the hints allow."""
    best = max(hints, key=lambda hint: len(hint.runtime.release), default=None)
    for hint in hints:
        if best and not hint.runtime.agrees(best.runtime):
            raise BadInput(
                f"{best.typed} asks for {best.runtime.title} and {hint.typed} for {hint.runtime.title}; "
                "remove one, or choose with --cuda or --cpu"
            )
    return best
