"""Finds an nvcc that suits a build's runtime and GPUs, or fetches one into the cache."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from gpuresolve.build.environments import ToolInstallerFactory
from gpuresolve.build.results import Results
from gpuresolve.host.detect.machine import HostDetector
from gpuresolve.host.environment import Environment
from gpuresolve.host.local.toolkits import compiler_incompatibilities, usable_toolkits
from gpuresolve.model.build import Runtime
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.target import Target
from gpuresolve.rules.hardware import cuda_releases
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, TOOLKITS, stem_of
from gpuresolve.rules.source_builds import COMPILERS, CompilerSource
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Cause, GpuresolveError, Refusal
from gpuresolve.util.reporter import Reporter

#: How many releases of the toolkit are tried with one source, since not every release is published everywhere.
_RELEASES_TRIED = 3


class CudaToolkit(NamedTuple):
    home: Path
    release: Runtime


@dataclass(frozen=True)
class ToolkitFinder:
    rules: Rules
    reporter: Reporter
    detector: HostDetector
    results: Results
    installer_for: ToolInstallerFactory

    def find(self, runtime: Runtime, links: Sequence[str], targets: Sequence[Target], python: Path) -> CudaToolkit:
        """Return a toolkit whose nvcc suits the targets, and that has the libraries in `links`."""
        return self._local(runtime, links, targets, python) or self._fetched(runtime, links, targets, python)

    def _local(
        self, runtime: Runtime, links: Sequence[str], targets: Sequence[Target], python: Path
    ) -> CudaToolkit | None:
        prefix = python.parent.parent
        libraries = self.detector.library_finder().find_with((), *([prefix] if Environment(prefix).is_conda else []))
        layouts = self.rules[LAYOUTS]
        headers = [header for name in links if name in layouts and (header := layouts[name].header)]
        for toolkit in usable_toolkits(runtime, libraries, targets, self.rules):
            home, release = Path(toolkit.path), toolkit.build.runtime
            folders = [home / "include", *home.glob("targets/*/include")]
            if release and all(any((folder / header).is_file() for folder in folders) for header in headers):
                return CudaToolkit(home, release)
        return None

    def _fetched(self, runtime: Runtime, links: Sequence[str], targets: Sequence[Target], python: Path) -> CudaToolkit:
        results, host = self.results, self.detector.without_local().host_target(python=python)
        attempts = _attempts(runtime, links, targets, self.rules) if host.os == "linux" else ()
        failures: dict[str, GpuresolveError] = {}
        for source, release in attempts:
            if source.backend in failures and not isinstance(failures[source.backend], Refusal):
                continue
            specs = _specs(source, release, links)
            key = ["toolkit", source.backend, specs, host.platform]
            prefix = results.place("toolkit", key)
            try:
                if not (results.get(key) and _home(prefix, source)):
                    machines = tuple(dict.fromkeys(map(host.with_gpus_of, targets)))
                    self._install(source, specs, Request((), machines, runtime=release), prefix, python)
            except GpuresolveError as error:
                failures[source.backend] = error
                continue
            if home := _home(prefix, source):
                _add_linker_names(home, source)
                results.put(key, True)
                self.reporter.note(f"this machine has no suitable nvcc; using that of {release.title} in {home}")
                return CudaToolkit(home, release)
        causes = [Cause("no-compiler", f"With {backend}: {error}.") for backend, error in failures.items()]
        causes.append(Cause("no-compiler", "Load a module or install a CUDA toolkit, and name it in CUDA_HOME."))
        kind = next((type(error) for error in failures.values() if not isinstance(error, Refusal)), Refusal)
        raise kind(f"no nvcc for {runtime.line.title} suits the GPUs here, and none could be fetched", causes)

    def _install(
        self, source: CompilerSource, specs: tuple[str, ...], request: Request, prefix: Path, python: Path
    ) -> None:
        installer = self.installer_for("nvcc", prefix)
        if source.backend == "conda":
            installer.install_conda(replace(request, inputs=Inputs(specs)), Environment(prefix))
        else:
            plan = installer.resolve(replace(request, requirements=tuple(map(Requirement, specs))), python)
            installer.wheels.install(plan, Environment(prefix), python=python)


def compiler_variables(variables: Mapping[str, str], home: Path, rules: Rules) -> dict[str, str]:
    """Return `variables` changed to use the toolkit at `home`."""
    toolkit = rules[TOOLKITS]["cuda"]
    # Conda's toolkits keep headers and libraries only below targets/, where torch does not look.
    root = next(home.glob("targets/*/include"), home / "include").parent
    libraries = [root / "lib", root / "lib64", root / "lib" / "stubs", root / "lib64" / "stubs"]
    searched = {"PATH": [home / "bin"], "CPATH": [root / "include"]}
    searched |= dict.fromkeys(("LIBRARY_PATH", "CMAKE_LIBRARY_PATH"), libraries)
    changed = dict.fromkeys(toolkit.sets, str(home)) | dict.fromkeys(toolkit.sets_compiler, str(home / "bin" / "nvcc"))
    # The system's own folders are searched anyway, and would hide others if they were moved forward.
    for name, folders in searched.items() if home != Path("/usr") else ():
        present = variables.get(name, os.environ.get(name, "")).split(os.pathsep)
        added = (str(folder) for folder in folders if folder.is_dir())
        changed[name] = os.pathsep.join(dict.fromkeys(filter(None, [*added, *present])))
    return {**variables, **changed}


def releases_to_fetch(runtime: Runtime, targets: Sequence[Target], rules: Rules) -> list[Runtime]:
    """The toolkit releases that can build for the targets, best first.

    The best is the newest that is no newer than the plan's libraries or any driver. Later ones rely on minor-version
    compatibility, and come last, oldest first.
    """
    limits = [limit for limit in (runtime, *(target.cuda for target in targets)) if limit and len(limit.release) > 1]
    in_line = (cuda for cuda in cuda_releases(rules) if cuda.agrees(runtime.line))
    usable = [cuda for cuda in in_line if not compiler_incompatibilities(cuda, targets, rules)]
    usable.sort(key=lambda cuda: cuda.release)
    within = [cuda for cuda in usable if all(cuda.release <= limit.release for limit in limits)]
    return [*reversed(within), *(cuda for cuda in usable if cuda not in within)]


def _attempts(
    runtime: Runtime, links: Sequence[str], targets: Sequence[Target], rules: Rules
) -> Iterator[tuple[CompilerSource, Runtime]]:
    """A source that lacks one of the libraries comes last, and then the machine may have it."""
    releases = releases_to_fetch(runtime, targets, rules)
    sources = sorted(rules[COMPILERS]["nvcc"].fetch, key=lambda source: not source.libraries.keys() >= set(links))
    for line in dict.fromkeys(release.line for release in releases):
        for source in sources:
            if line in source.runtimes:
                in_line = [release for release in releases if release.line == line]
                yield from ((source, release) for release in in_line[:_RELEASES_TRIED])


def toolkit_wheels(
    runtime: Runtime, links: Sequence[str], targets: Sequence[Target], rules: Rules
) -> Iterator[tuple[Runtime, tuple[Requirement, ...]]]:
    """The toolkits that consist of wheels, in the order in which a build tries them."""
    for source, release in _attempts(runtime, links, targets, rules):
        if source.backend == "pip" and source.libraries.keys() >= set(links):
            yield release, tuple(map(Requirement, _specs(source, release, links)))


def _specs(source: CompilerSource, release: Runtime, links: Sequence[str]) -> tuple[str, ...]:
    wanted = [*source.requires, *(source.libraries[name] for name in links if name in source.libraries)]
    return tuple(text.replace("{release}", release.number) for text in wanted)


def _home(prefix: Path, source: CompilerSource) -> Path | None:
    return next((nvcc.parent.parent for nvcc in prefix.glob(f"{source.home}/bin/nvcc")), None)


def _add_linker_names(home: Path, source: CompilerSource) -> None:
    """Wheels hold no links, but nvcc looks in `lib64`, and CMake for names like `libcudart.so`."""
    if source.backend != "pip":
        return
    links = {home / "lib" / f"{stem_of(file)}.so": file.name for file in (home / "lib").glob("lib*.so.*")}
    for link, destination in {**links, home / "lib64": "lib"}.items():
        with contextlib.suppress(FileExistsError):
            link.symlink_to(destination)
