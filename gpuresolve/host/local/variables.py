"""The variables under which compilers, and the programs that they build, use an environment's GPU libraries."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuresolve.compat.stand_in import describe, local_incompatibilities, serves
from gpuresolve.host.environment import SCRIPTS, Environment
from gpuresolve.host.local.chosen_compiler import flags_for_compiler
from gpuresolve.host.local.find import LibraryFinder
from gpuresolve.host.local.links import recorded_library
from gpuresolve.host.local.places import glob_folders
from gpuresolve.host.local.toolkits import compiler_incompatibilities, has_compiler, toolkits_for
from gpuresolve.model.build import Runtime
from gpuresolve.model.target import LocalLibrary, Target, gpus_in, kinds_in
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.libraries import rule_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, TOOLKITS, stem_of
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter

_SYSTEM_PREFIXES = (Path("/usr"), Path("/usr/local"))
_HOW_TO_GET_ONE = "to compile, load a module or install a toolkit of that major"


def arch_lists(targets: Sequence[Target], rules: Rules) -> dict[str, str]:
    """The variables that list the targets' GPUs, as each build tool spells them."""
    lists: dict[str, str] = {}
    for gpu in sorted(gpus_in(targets), key=lambda gpu: (len(gpu.name), gpu.name)):
        number = str(gpu.value)
        for variable, form in rules[TOOLKITS][gpu.kind].arch_lists.items() if gpu.kind in rules[TOOLKITS] else ():
            entry = form[:-1].format(name=gpu.name, number=number, major=number[:-1], minor=number[-1])
            lists[variable] = lists[variable] + form[-1] + entry if variable in lists else entry
    return lists


def _belongs_on_search_path(folder: Path) -> bool:
    """The system's own folders are searched anyway, and would hide others if they were moved forward."""
    in_system = folder.parent in _SYSTEM_PREFIXES or (folder.parent.parent == Path("/usr") and "-linux-" in folder.name)
    return folder.is_dir() and not in_system and os.pathsep not in str(folder)


class BuildVariables:
    """Works out the variables to set for an environment. A search path keeps its entries in `environ`, after ours.

    Unless the command `compiles`, a missing or unsuitable compiler is not worth a warning.
    """

    def __init__(
        self,
        environment: Environment,
        targets: Sequence[Target],
        finder: LibraryFinder,
        index: VariantIndex,
        compiles: bool,
        environ: Mapping[str, str],
    ) -> None:
        if os.pathsep in str(environment.prefix):
            raise BadInput(f"no search path can hold {environment.prefix}, since it has a '{os.pathsep}' in it")
        self._environ, self._compiler_reporter = environ, finder.reporter if compiles else Reporter()
        self._targets, self._finder, self._rules, self._index = targets, finder, finder.rules, index
        self._prefix = Path(os.path.realpath(environment.prefix))
        self._packages = sorted(environment.installed() if environment.python else (), key=lambda p: p.inherited)
        self._infos = [package.info for package in self._packages if package.info]
        stand_ins = filter(None, map(recorded_library, self._infos))
        self._here = finder.find_with(stand_ins, *([self._prefix] if environment.is_conda else []))
        self._values: dict[str, str] = {}
        # The folders for each kind of search path. The environment's own come first in each.
        self._programs, self._includes, self._linked, self._loaded = (list[Path]() for _ in range(4))
        if environment.exists:
            self._values["CONDA_PREFIX" if environment.is_conda else "VIRTUAL_ENV"] = str(environment.prefix)
            self._programs.append(environment.prefix / SCRIPTS)

    def compute(self) -> dict[str, str]:
        for runtime in self._runtimes():
            self._add_runtime(runtime)
        return self._values | self._search_paths() | arch_lists(self._targets, self._rules)

    def _search_paths(self) -> dict[str, str]:
        by_variable = {"PATH": self._programs} | dict.fromkeys(("CPATH", "CMAKE_INCLUDE_PATH"), self._includes)
        by_variable |= dict.fromkeys(("LIBRARY_PATH", "CMAKE_LIBRARY_PATH"), self._linked)
        paths = {}
        for name, folders in (by_variable | {"LD_LIBRARY_PATH": self._loaded}).items():
            if added := [str(folder) for folder in folders if _belongs_on_search_path(folder)]:
                present = filter(None, self._environ.get(name, "").split(os.pathsep))
                paths[name] = os.pathsep.join(dict.fromkeys([*added, *present]))
        return paths

    def _runtimes(self) -> list[Runtime]:
        """The runtimes to set up: the environment's own, else those of the targets' vendors, else all."""
        kinds = self._rules[TOOLKITS]
        in_prefix = (library.build.runtime for library in self._here if Path(library.path) == self._prefix)
        for runtime in itertools.chain(in_prefix, self._package_runtimes()):
            if runtime and runtime.kind in kinds:
                return [runtime.line]
        present = kinds_in(self._targets)
        return [Runtime(kind) for kind in kinds if kind in present or not present]

    def _package_runtimes(self) -> Iterator[Runtime | None]:
        """Names usually tell. If they do not, or if they disagree, the frameworks' own files decide."""
        with_rules = [(package, rule) for package in self._packages if (rule := rule_of(package.name, self._rules))]
        implied = (rule.implied_runtime(package.name, package.version) for package, rule in with_rules)
        named = list(filter(None, implied))
        if len({runtime.line for runtime in named}) == 1:
            yield from named
        for package, rule in with_rules:
            if rule.is_framework and package.info and self._targets:
                from gpuresolve.fetch.library_builds import probe_installed

                platform = self._targets[0].platform
                build = probe_installed(package.info, package.name, package.version, platform, self._rules, self._index)
                yield (build and build.runtime) or rule.implied_runtime(package.name, package.version)
        yield from named

    def _add_runtime(self, runtime: Runtime) -> None:
        toolkit = self._rules[TOOLKITS][runtime.kind]
        sites = dict.fromkeys(info.parent for info in self._infos)
        wheels = [root for site in sites for root in glob_folders(site, toolkit.wheels, toolkit)]
        local = self._local_toolkit(runtime)
        homes = [*wheels, *([Path(local.path)] if local else [])]
        home = next((home for home in homes if (home / "bin" / toolkit.compiler).is_file()), None)
        chosen = {name: self._environ[name] for name in toolkit.sets_compiler if self._environ.get(name, "").strip()}
        bundled = str(home / "bin" / toolkit.compiler) if home else None
        self._values |= (dict.fromkeys(toolkit.sets_compiler, bundled) if bundled else {}) | chosen
        if home:
            self._programs.append(home / "bin")
        elif (homes or runtime.release) and not chosen and os.name != "nt":
            self._compiler_reporter.warn(f"no {toolkit.compiler} for {runtime.title} was found; {_HOW_TO_GET_ONE}")
        header = self._rules[LAYOUTS][toolkit.anchor].header or ""
        if home := home or next((home for home in homes if (home / "include" / header).is_file()), None):
            self._values |= dict.fromkeys(toolkit.sets, str(home))
        self._add_wheels(wheels)
        self._add_local(local.build.runtime if local and local.build.runtime else runtime, local)
        if home and (compiler := chosen.get("CUDACXX")) and compiler != bundled:
            includes, libraries = (filter(_belongs_on_search_path, paths) for paths in (self._includes, self._linked))
            self._values |= flags_for_compiler(compiler, home, includes, libraries, self._compiler_reporter)

    def _local_toolkit(self, runtime: Runtime) -> LocalLibrary | None:
        """A toolkit of the right major. Those with a compiler go first, and then those that suit the targets."""
        reasons = {
            toolkit: compiler_incompatibilities(toolkit.build.runtime, self._targets, self._rules)
            for toolkit in toolkits_for(runtime, self._here)
        }

        def rank(toolkit: LocalLibrary) -> tuple[bool, bool]:
            return not has_compiler(toolkit, self._rules), bool(reasons[toolkit])

        best = min(reasons, key=rank, default=None)
        if best and reasons[best]:
            self._compiler_reporter.warn(reasons[best][0].about(f"the {describe(best, self._rules)}"))
        return best

    def _add_wheels(self, roots: Sequence[Path]) -> None:
        libraries = [root / "lib" for root in roots]
        self._includes += [root / "include" for root in roots]
        self._loaded += libraries
        self._programs += [dll.parent for root in roots if os.name == "nt" for dll in root.glob("bin/**/*.dll")]
        self._linked += [*libraries, _linker_names(libraries, self._prefix, self._finder)]

    def _add_local(self, runtime: Runtime, toolkit: LocalLibrary | None) -> None:
        """One copy of each library: the toolkit's own where it has one, and one that suits the GPUs."""
        layouts = self._rules[LAYOUTS]
        usable = [library for library in self._here if library.files and runtime.release and serves(library, runtime)]

        def rank(library: LocalLibrary) -> tuple[bool, bool]:
            is_foreign = layouts[library.name].part and library.build.runtime != runtime
            return is_foreign, bool(local_incompatibilities(library, self._targets, self._rules))

        chosen: dict[str, LocalLibrary] = {}
        for library in sorted(usable, key=rank):
            chosen.setdefault(library.name, library)
        # A library with a folder of its own goes before the toolkit's, which may hold another copy of it.
        for library in sorted(chosen.values(), key=lambda library: layouts[library.name].part):
            folder = Path(library.files[0]).parent
            self._includes += [Path(library.include)] if library.include else []
            self._linked.append(folder)
            # Conda's lib has copies of the system's libraries, which would break other programs.
            self._loaded += [] if (folder.parent / "conda-meta").is_dir() else [folder]
        if toolkit:
            self._linked.append(Path(toolkit.path, "lib64", "stubs"))


def _linker_names(folders: Sequence[Path], prefix: Path, finder: LibraryFinder) -> Path:
    """A folder of the `libcudart.so` links that `-lcudart` needs and wheels lack. Nothing needs it once it is built."""
    links: dict[str, Path] = {}
    for file in (file for folder in folders for file in sorted(folder.glob("lib*.so.*"), key=lambda f: len(f.name))):
        links.setdefault(f"{stem_of(file)}.so", file)
    # A temporary cache is gone by the time that the compiler runs.
    home = prefix / "share" / "gpuresolve" if finder.settings.no_cache else finder.cache_dir / "local"
    folder = home / f"links-{hashlib.sha256(ascii(links).encode()).hexdigest()[:16]}"
    try:
        for name, file in links.items():
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (folder / name).symlink_to(file)
    except OSError as error:
        cause = f"cannot write {folder}: {error.strerror}"
        finder.reporter.warn(f"flags such as -lcudart will not find the wheels: {cause}")
    return folder
