"""Rules on GPU libraries and frameworks: their names, their distributions, and what their metadata leaves out."""

import functools
import re
from dataclasses import field
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.rules.loader import Rules, Section
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.globs import matches_any
from gpuresolve.util.requires_dist import requirement_name


def fill_version(template: str, version: Version) -> str:
    """Fills in `{major}` and `{minor}`, which may carry an offset, as in `{minor-15}`."""
    field_pattern = r"\{(major|minor)([-+]\d{1,4})?\}"
    return re.sub(field_pattern, lambda match: str(getattr(version, match[1]) + int(match[2] or 0)), template)


@dataclass(frozen=True, kw_only=True)
class Clause:
    """The base of rules that apply only to some versions of a library, or only on one runtime."""

    source: str
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    runtime: Runtime | None = None

    def covers(self, version: Version, runtime: Runtime | None) -> bool:
        in_runtime = self.runtime is None or (runtime is not None and self.runtime.agrees(runtime))
        # What holds from release 10 on holds for its betas too, though they sort before it.
        spellings = (version, version.base_version) if version.is_prerelease else (version,)
        return in_runtime and any(self.versions.contains(each, prereleases=True) for each in spellings)


@dataclass(frozen=True, kw_only=True)
class Limit(Clause):
    """What the vendor says that it supports. This overrides the binaries' facts where it is stricter."""

    min_sm: int | None = None
    #: Whatever PTX it holds does not carry it to later GPUs.
    machine_code_only: bool = False
    #: The driver must support this CUDA release in full.
    driver_cuda: Runtime | None = None
    #: The build brings no ROCm and uses the target's.
    system_rocm: bool = False


@dataclass(frozen=True, kw_only=True)
class Addition(Clause):
    """Requirements that upstream does not declare. `{major}` and `{minor}` stand for the release's own numbers."""

    requires: tuple[str, ...]


@dataclass(frozen=True)
class Library:
    """`[library.<name>]`: a GPU library or framework, which may be published as several distributions."""

    title: str
    source: str
    #: Distribution name to the runtime that name and version imply: "cuda+12", "cuda+{major}.{minor}", "cpu",
    #: "" where only the file can tell, or "none" for one that is tied to no runtime.
    distributions: dict[str, str] = field(default_factory=dict)
    #: An extension is compiled against a framework. A compiler must know the GPU. A binding holds no GPU code.
    role: Literal["extension", "framework", "library", "compiler", "binding"] = "library"
    #: What the library's own name means on each runtime. A version asked for applies to the first requirement.
    request: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Extras by which a user chooses the runtime themselves, which turns `request` off. Shell patterns.
    runtime_extras: tuple[str, ...] = ()
    #: The extra that brings the code for one AMD GPU, with `{gfx}` for its name.
    device_extra: str | None = None
    #: The feature that is lost without it. Such a library gives a note, not a rejection, unless asked for by name.
    optional: str | None = None
    #: By feature: distributions that its extras bring and that it works without. They go if they cannot be installed.
    optional_parts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The GPUs that it does not support lack that feature anyway, so a plan need not mention the loss.
    quiet: bool = False
    #: People use it for its own sake, so it does not come and go with a framework's runtime.
    standalone: bool = False
    #: Its GPU builds also work on a machine with no GPU.
    runs_on_cpu: bool = False
    #: Its distributions write the same files, so an environment holds only one.
    exclusive: bool = False
    #: For a distribution, the name of another whose modules it holds. It meets requirements on that name.
    provides: dict[str, str] = field(default_factory=dict)
    #: `--cuda X.Y` holds it to that very release, not just to the major.
    exact: bool = False
    #: Its build must match this distribution's: to the minor, or only to the major in `follows_loosely` releases.
    follows: str | None = None
    follows_loosely: SpecifierSet | None = None
    #: It hands the PTX of these compiler libraries to the driver, so they may not be newer than the driver.
    driver_jit: tuple[str, ...] = ()
    #: Releases before this one are taken only when a requirement rules out all later ones.
    since: Version | None = None
    #: It is published as source only. No other GPU library is ever built from source.
    from_source: bool = False
    limits: tuple[Limit, ...] = ()
    adds: tuple[Addition, ...] = ()
    #: Libraries that it uses if they are there. A release outside these ranges gives a warning.
    partners: tuple[Addition, ...] = ()

    def __post_init__(self) -> None:
        for runtime in self.request:
            Runtime.parse(runtime)
        for template in set(self.distributions.values()) - {"", "none"}:
            Runtime.parse(fill_version(template, Version("1.0")))
        if unlisted := sorted({*self.provides, *self.provides.values()} - self.distributions.keys()):
            raise ValueError(f"provides names {unlisted[0]}, which is not among the distributions")

    @property
    def is_framework(self) -> bool:
        return self.role == "framework"

    @property
    def is_framework_or_extension(self) -> bool:
        """Whether it is built for a runtime, like torch and torchvision, rather than being a part of one."""
        return self.role in ("framework", "extension")

    @property
    def is_runtime_part(self) -> bool:
        """Whether it is there to serve a framework, like cuBLAS, and may be dropped when that changes its runtime."""
        return not (self.is_framework_or_extension or self.standalone)

    @property
    def has_own_runtime(self) -> bool:
        """Whether, like XGBoost, it has no say in the runtime of an environment that already holds it."""
        return self.standalone and self.runs_on_cpu

    def is_neutral(self, distribution: str) -> bool:
        """Whether the distribution is tied to no runtime, like the `onnxruntime` beside `onnxruntime-gpu`."""
        return self.distributions.get(distribution) == "none"

    def rule_for(self, distribution: str) -> "Library":
        """The rule for one distribution. A CPU-only one keeps just the fields about the files that it shares."""
        if not self.is_neutral(distribution) or set(self.distributions.values()) == {"none"}:
            return self
        return Library(
            self.title, self.source, self.distributions, "binding", exclusive=self.exclusive, provides=self.provides
        )

    def distributions_for(self, runtime: Runtime) -> list[str]:
        """The distributions that may hold a build for `runtime`, because their names imply no other runtime."""
        implied = ((name, self.implied_runtime(name, Version(runtime.number or "0"))) for name in self.distributions)
        return [name for name, required in implied if required is None or required.agrees(runtime)]

    def added(self, version: Version, runtime: Runtime | None) -> list[str]:
        """The requirements that the rules add to a build."""
        return [
            fill_version(text, version) for rule in self.adds if rule.covers(version, runtime) for text in rule.requires
        ]

    def framework_runtime(self, version: Version, runtime: Runtime) -> Runtime:
        """The runtime that the framework must be built for, beside this library's build for `runtime`."""
        is_loose = self.follows_loosely is not None and self.follows_loosely.contains(version, prereleases=True)
        return runtime.line if is_loose else runtime

    def suits_framework(self, version: Version, runtime: Runtime | None, framework: Runtime | None) -> bool:
        """Whether its build for `runtime` works beside its framework's build for `framework`. True if not known."""
        return not (runtime and framework) or self.framework_runtime(version, runtime).agrees(framework)

    def framework_requirement(self, version: Version, runtime: Runtime | None) -> Requirement | None:
        """The requirement that `adds` puts on the framework which this library follows, if there is one."""
        try:
            added = [Requirement(text) for text in self.added(version, runtime)]
        except InvalidRequirement as error:
            raise BadInput(f"the rule on {self.title} adds a bad requirement; run gpuresolve index check") from error
        return next((requirement for requirement in added if requirement.name == self.follows), None)

    def implied_runtime(self, distribution: str, version: Version) -> Runtime | None:
        """The runtime that follows from a distribution's name and version, without reading the file."""
        text = fill_version(self.distributions.get(distribution, ""), version)
        return Runtime.from_label(version.local) or (None if text in ("", "none") else Runtime.parse(text))


@dataclass(frozen=True)
class Stack:
    """`[stack.<name>]`: a name that stands for several requirements."""

    requires: tuple[str, ...]
    source: str = ""


@dataclass(frozen=True)
class RuntimeParts:
    """Distributions that come and go with a runtime, and that no `library` rule lists."""

    #: Shell patterns of canonical names.
    names: tuple[str, ...]
    source: str


LIBRARIES = Section("library", Library)
RUNTIME_PARTS = Section("runtime_parts", RuntimeParts)
STACKS = Section("stack", Stack)


def library_of(distribution: str, rules: Rules) -> tuple[str, Library] | None:
    """The key and rule of the library that a distribution belongs to."""
    return by_distribution(rules).get(canonicalize_name(distribution))


def key_of(distribution: str, rules: Rules) -> str | None:
    known = library_of(distribution, rules)
    return known[0] if known else None


def rule_of(distribution: str, rules: Rules) -> Library | None:
    known = library_of(distribution, rules)
    return known[1] if known else None


def is_runtime_part(distribution: str, rules: Rules) -> bool:
    """Whether a distribution comes and goes with a framework's runtime, by its library's rule or else by its name."""
    if library := rule_of(distribution, rules):
        return library.is_runtime_part
    return any(matches_any(distribution, parts.names) for parts in rules[RUNTIME_PARTS].values())


@functools.lru_cache(maxsize=1)
def by_distribution(rules: Rules) -> dict[str, tuple[str, Library]]:
    """Maps canonical names to keys and rules. If two rules list a distribution, the later one has it."""
    return {name: (key, rule) for key, rule in rules[LIBRARIES].items() for name in rule.distributions}


def provided_name(distribution: str, rules: Rules) -> str | None:
    """Another name whose requirements this distribution satisfies, as `cupy-cuda12x` satisfies `cupy`."""
    key, library = library_of(distribution, rules) or ("", None)
    if library is None:
        return None
    requested = {requirement_name(text) for texts in library.request.values() for text in texts[:1]}
    return library.provides.get(distribution) or (key if distribution in requested - {key} else None)
