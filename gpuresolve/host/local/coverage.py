"""Reads the GPU architectures and runtime of local libraries from their binaries, and caches the result."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuresolve.binary.elf import opened_by_name, read_elf
from gpuresolve.fetch.facts_cache import FactsCache, files_key
from gpuresolve.host.local.places import glob_folders
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, TOOLKITS, Layout
from gpuresolve.rules.sonames import linked_major
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter


def with_coverage(
    libraries: Sequence[LocalLibrary], environ: Mapping[str, str], rules: Rules, reporter: Reporter, cache_dir: Path
) -> list[LocalLibrary]:
    """The libraries with their device code read. An unreadable one is left out, with a warning."""
    readable = []
    for library in libraries:
        try:
            readable.append(_measured(library, environ, rules, reporter, cache_dir))
        except (BadInput, OSError) as error:
            reporter.warn(f"ignoring the {library.name} at {library.path}: {error}")
    return readable


def _measured(
    library: LocalLibrary, environ: Mapping[str, str], rules: Rules, reporter: Reporter, cache_dir: Path
) -> LocalLibrary:
    rule = rules[LIBRARIES].get(library.name)
    if not (library.soname and rule and rule.role == "library"):
        return library
    layout = rules[LAYOUTS][library.name]
    files = list(dict.fromkeys(Path(os.path.realpath(file)) for file in library.files))
    paths = [*files, *_kernel_folders(library, layout, environ, rules)]

    def measure() -> Build:
        reporter.detail(f"reading the GPU code of {library.path}")
        return _read(library.name, files, paths, rules)

    build = FactsCache(rules, cache_dir).remembered(Build, ("local", library.name, files_key(paths)), measure)
    # The toolkit around a part says which release it belongs to; its compiler may have been a later one.
    named, read = library.build.runtime, build.runtime
    runtime = read if named is None or (read and len(named.release) < 2 and read.agrees(named)) else named
    return dataclasses.replace(library, build=dataclasses.replace(build, runtime=runtime))


def _kernel_folders(library: LocalLibrary, layout: Layout, environ: Mapping[str, str], rules: Rules) -> list[Path]:
    """The folder of kernel files, such as Tensile's, that the library would load from. There is one at most."""
    if named := environ.get(layout.kernels_variable or ""):
        return [Path(named)]
    return list(glob_folders(Path(library.path).parent, layout.kernels, rules[TOOLKITS][layout.toolkit]))[:1]


def _read(key: str, files: Sequence[Path], paths: Sequence[Path], rules: Rules) -> Build:
    from gpuresolve.fetch.library_builds import measure_files

    layout = rules[LAYOUTS][key]
    # The other libraries of a whole toolkit are large, and stand in only beside the one that gives its coverage.
    is_read = layout.kernels or rules[TOOLKITS][layout.toolkit].coverage_from in (None, key)
    build = measure_files(paths, key, rules) if is_read else Build()
    if layout.kernels and (len(paths) == len(files) or not build.has_device_code):
        raise BadInput("it has no Tensile kernels")
    if build.runtime and build.runtime.release:
        return build
    return dataclasses.replace(build, runtime=_major_of(files, layout.toolkit, rules))


def _major_of(files: Sequence[Path], toolkit: str, rules: Rules) -> Runtime | None:
    """The major release of the toolkit whose libraries the files link, or else open."""
    # HIP's soname does not always follow ROCm's major, so no `soname` rule lists it. Here nothing else would tell.
    anchor = rules[LAYOUTS][rules[TOOLKITS][toolkit].anchor]
    numbered = re.compile(rf"(?:{'|'.join(map(re.escape, (*anchor.stems, *anchor.complete_with)))})\.so\.([0-9]+)")
    for names_in in (lambda file: read_elf(file).needed, opened_by_name):
        for names in map(list, map(names_in, files)):
            if major := linked_major(names, rules):
                return major
            if match := next(filter(None, map(numbered.match, names)), None):
                return Runtime(toolkit, (int(match[1]),))
    return None
