"""Rules on how each library is measured, and vendors' statements about builds that cannot be."""

import fnmatch
import functools
import re
from typing import Literal

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.rules.index import check_targets
from gpuresolve.rules.loader import Rules, Section
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.globs import matches_any


def matches(path: str, *patterns: str) -> bool:
    """Shell patterns name the end of a path, so one serves a wheel, a conda package and an installed tree."""
    return bool(patterns and _compiled(patterns).search(f"/{path}"))


@functools.cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(f"/(?:{'|'.join(map(fnmatch.translate, patterns))})")


@dataclass(frozen=True)
class Clue:
    """A file in which a build describes itself."""

    member: str
    pattern: str
    gives: Literal["label", "runtime", "sass", "ptx", "gfx", "archs", "compilers"]
    #: What a match means, with `\1` for its first group.
    value: str = r"\1"

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern.encode()).sub(self.value.encode(), b"")
        except (re.error, IndexError) as error:
            raise ValueError(f"the pattern or its value is not valid: {error}") from error


@dataclass(frozen=True)
class MeasureRule:
    """`[measure.<library>]`. For a library without one, all its binaries count."""

    source: str
    #: Shell patterns for the distributions that it is for, where the key names no library.
    distributions: tuple[str, ...] = ()
    #: The files without which it cannot work. Only these are fetched and counted.
    files: tuple[str, ...] = ()
    #: Files that serve some GPUs or features only, so that their kernels and add-on libraries do not count.
    optional: tuple[str, ...] = ()
    #: Fewer still, where those are known to speak for the rest. `index build` reads only these.
    sample: tuple[str, ...] = ()
    #: The first clue that names a runtime decides it.
    clues: tuple[Clue, ...] = ()
    #: What it really needs on Linux, where wheel tags understate that and no binary is read.
    glibc: Version | None = None
    #: The package whose pins say which release of the runtime ships each version.
    shipped_in: str | None = None
    #: A package without any of `files` holds no GPU code that counts. Otherwise all its binaries would decide.
    files_only: bool = False
    #: `index build` reads all its libraries for what they link. Of other libraries with a rule it reads the names only.
    read_links: bool = False
    #: Libraries that its GPU code opens and cannot work without, under names that no scan finds in its files.
    opens: tuple[str, ...] = ()
    #: The files whose symbols `index build` records for extensions to be matched with. Only torch has any.
    exports: tuple[str, ...] = ()
    #: The oldest release that `index build` covers, where that is older than the library's own `since`.
    since: Version | None = None
    #: What `index build` covers when it is given no platform. A system's name alone stands for all its processors.
    platforms: tuple[str, ...] = ("linux-x86_64", "linux-aarch64")

    def decisive(self, path: str) -> bool:
        return matches(path, *self.files)

    def has_clue(self, path: str) -> bool:
        return matches(path, *self._clue_members)

    @property
    def clue_names(self) -> list[str]:
        """For each clue, a piece of text that its path holds. It is quicker to search for than the pattern."""
        return [max(re.split(r"[*?]|\[.*\]", member), key=len) for member in self._clue_members]

    @functools.cached_property
    def _clue_members(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(clue.member for clue in self.clues))


@dataclass(frozen=True)
class StatedBuilds:
    """`[stated.<any name>]`: what a vendor says of builds on an index that we cannot read."""

    source: str
    distributions: tuple[str, ...]
    versions: tuple[Version, ...]
    #: Local version labels, each of which names its runtime. Without any, the library's rule gives the runtime.
    labels: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ("linux-x86_64",)
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    gfx: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    glibc: Version | None = None

    def __post_init__(self) -> None:
        check_targets(self.sass + self.ptx, self.gfx)
        for label in self.labels:
            if not re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", label) or not Runtime.from_label(label):
                raise ValueError(f"{label!r} is not a label such as cu126, rocm7.2 or cpu")


@dataclass(frozen=True)
class Projects:
    """`[projects.<any name>]`: distributions that `index build` covers, though they have no library rule."""

    distributions: tuple[str, ...]
    #: Releases uploaded before this date are left out, unless the project has no later one.
    since: str = "2023-01-01"
    platforms: tuple[str, ...] = ("linux-x86_64",)


@dataclass(frozen=True)
class CpuProjects:
    """`[cpu_projects.<any name>]`: much-used native packages whose wheels are not worth a request while solving."""

    #: Shell patterns.
    distributions: tuple[str, ...]


def method_of(distribution: str, library_key: str | None, rules: Rules) -> MeasureRule:
    """The library's own rule, or else one that names the distribution, or else the default."""
    methods = rules[METHODS]
    named = (rule for rule in methods.values() if matches_any(distribution, rule.distributions))
    return methods.get(library_key or "") or next(named, WHOLE)


PROJECTS = Section("projects", Projects)
CPU_PROJECTS = Section("cpu_projects", CpuProjects)
METHODS = Section("measure", MeasureRule)
STATEMENTS = Section("stated", StatedBuilds)
WHOLE = MeasureRule("every binary counts")
