"""Rules for `doctor`: how libraries and frameworks get loaded, and what compilers accept."""

from dataclasses import field
from pathlib import Path

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.rules.hardware import cuda_releases
from gpuresolve.rules.libraries import LIBRARIES, Clause
from gpuresolve.rules.loader import RELEASE_KEY, Rules, Section
from gpuresolve.rules.local import LAYOUTS, stem_of
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.globs import matches_any


@dataclass(frozen=True)
class Family:
    """What one library's shared objects need in order to load. Names are shell patterns, and end before `.so`."""

    source: str = ""
    #: Its files, if no `local_library` rule lists them.
    files: tuple[str, ...] = ()
    #: It fails without these, if it names them. The other names in its files are followed, but may be absent.
    opens: tuple[str, ...] = ()
    #: Its parts work only with parts of the same release.
    one_release: bool = False
    #: Parts that some releases open without shipping them, each with the first release that does ship it.
    late_parts: dict[str, Version] = field(default_factory=dict)
    #: The prefix of symbols that each release adds to, so that an older copy fails the libraries that use it.
    symbols: str | None = None
    #: It comes with the GPU's driver, and not with an environment.
    driver: bool = False


@dataclass(frozen=True, kw_only=True)
class Step(Clause):
    """One stage of a framework's start: first `preloads`, then `loads`, then `opens`."""

    #: Libraries that it takes from the environment's wheels by path, where they are present.
    preloads: tuple[str, ...] = ()
    #: A file under site-packages. Where wheels of one version differ, only the preloads that it names count.
    if_named_in: str | None = None
    #: It resolves links before it preloads.
    real_paths: bool = False
    #: Its own files: shell patterns under site-packages.
    loads: tuple[str, ...] = ()
    #: Libraries that those files open by name.
    opens: tuple[str, ...] = ()
    #: Variables that name a toolkit in which it looks for `opens` when the loader fails.
    homes: tuple[str, ...] = ()

    def preloads_in(self, site: Path) -> tuple[str, ...]:
        """The preloads that apply to the framework as it is installed in `site`."""
        if not self.if_named_in:
            return self.preloads
        try:
            code = (site / self.if_named_in).read_bytes()
        except OSError:
            return ()
        return tuple(name for name in self.preloads if f"{name}.so".encode() in code)


@dataclass(frozen=True)
class Startup:
    """The shared libraries that a framework loads when it is imported."""

    module: str
    steps: tuple[Step, ...]
    source: str
    #: When the loader misses a library, the framework looks through the environment's wheels itself.
    finds_wheels: bool = False
    #: It needs its GPU libraries only where there is a GPU.
    runs_without: bool = False
    #: A distribution that runs on the CPU alone unless one of the library's own is installed beside it.
    cpu_part: str | None = None


@dataclass(frozen=True)
class Jit:
    """A library that compiles kernels while the program runs."""

    #: Variables that point it to another compiler.
    variables: tuple[str, ...]
    source: str
    #: A distribution that takes over its GPU work.
    replaced_by: str | None = None
    #: Most people use it on the CPU. Only beside one of these is it taken as meant for the GPU.
    meant_with: tuple[str, ...] = ()


@dataclass(frozen=True)
class HostCompilers:
    """The newest major releases of gcc and clang that a release of nvcc accepts."""

    gcc: int
    clang: int
    source: str


@dataclass(frozen=True)
class ClangCuda:
    """The newest CUDA that a release of clang can compile for."""

    cuda: Runtime
    source: str


@dataclass(frozen=True)
class Symptom:
    """The error texts by which a failed launch gets the finding code that is the rule's key."""

    says: tuple[str, ...]
    source: str


FAMILIES = Section("family", Family)
STARTUPS = Section("startup", Startup)
JITS = Section("jit", Jit)
NVCC_HOSTS = Section("nvcc_host", HostCompilers, RELEASE_KEY)
CLANG_CUDA = Section("clang_cuda", ClangCuda, r"\d+")
SYMPTOMS = Section("symptom", Symptom)
_NO_RULE = Family()


def startups(rules: Rules) -> list[tuple[str, Startup]]:
    """Frameworks that other libraries follow come first, so that a suggested command puts their release first."""
    followed = {library.follows for library in rules[LIBRARIES].values()}
    return sorted(rules[STARTUPS].items(), key=lambda pair: pair[0] not in followed)


def matches(filename: str, patterns: tuple[str, ...]) -> bool:
    """Whether the part of a name before `.so` matches any of the shell patterns."""
    return matches_any(stem_of(filename), patterns)


class Families:
    """Finds the library that a shared object belongs to, from its file name."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._layouts = rules[FAMILIES], rules[LAYOUTS]
        self._cuda_lines = {release.line for release in cuda_releases(rules)}
        listed = [(name, key) for key, layout in self._layouts.items() for name in (*layout.stems, *layout.also)]
        listed += [(name, key) for key, family in self._rules.items() for name in family.files]
        self._known: dict[str, str | None] = dict(listed)
        self._patterns = [((pattern,), key) for pattern, key in listed if set(pattern) & set("*?[")]

    def key(self, filename: str) -> str | None:
        if filename not in self._known:
            stem = stem_of(filename)
            by_pattern = (key for pattern, key in self._patterns if matches_any(stem, pattern))
            self._known[filename] = self._known.get(stem) or next(by_pattern, None)
        return self._known[filename]

    def rule(self, filename: str) -> Family:
        return self._rules.get(self.key(filename) or "", _NO_RULE)

    def is_entry(self, filename: str, within: str | None) -> bool:
        """Whether programs use the file whenever they use its library, unlike a plug-in or an add-on.

        `within` is the key of the package that holds it. A copy that another library bundles does not count.
        """
        key = self.key(filename)
        layout = self._layouts.get(key or "")
        if layout is None or within not in (None, key, layout.toolkit):
            return False
        return matches(filename, (*layout.stems, *self.rule(filename).opens))

    def soname(self, name: str, runtime: Runtime | None) -> str | None:
        """The full name of `libcufft` on a runtime, if it is known. A name that is already full stays as it is."""
        if name != stem_of(name):
            return name
        layout = self._layouts.get(self.key(name) or "")
        number = layout.so_number(runtime.release[0]) if layout and runtime and runtime.release else None
        return number and f"{name}.so.{number}"

    def runtime_named(self, soname: str) -> Runtime | None:
        """The one CUDA major in which a library has this soname, if there is only one."""
        lines = [line for line in self._cuda_lines if self.soname(stem_of(soname), line) == soname]
        return lines[0] if len(lines) == 1 else None
