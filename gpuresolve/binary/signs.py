"""Cheap signs that a wheel may hold GPU code. Each function gives the first sign that it finds, in words."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.version import Version

from gpuresolve.binary.wheel_facts import is_binary_name, is_native
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.vendors import GPU_WORDS
from gpuresolve.rules.libraries import library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.measure import CPU_PROJECTS, PROJECTS
from gpuresolve.rules.sonames import parse_soname
from gpuresolve.util.globs import matches_any
from gpuresolve.util.requires_dist import is_for_extra, requirement_name

#: Kernels for half a dozen GPUs make a library large. That is all that shows of CTranslate2's, at 81 MiB.
LARGE_LIBRARY = 48 << 20
_GPU_WORD = re.compile(rf"{GPU_WORDS}|tensorrt|nccl|cutlass|(?<![a-z])(hip|sm_?\d\d+|gfx\d+)(?![a-z])")
_GPU_FILE = re.compile(rf"{_GPU_WORD.pattern}|kernels?(?![a-z])|torch")
_GPU_PROSE = re.compile(rf"\b({GPU_WORDS}|gpus)\b", re.IGNORECASE)
_COMPILED_SOURCE = re.compile(r"\.(cuh?|hip|c|cc|cpp|cxx|pyx|rs|f|f90)$|^(CMakeLists\.txt|meson\.build)$")


def sign_in_metadata(name: str, version: Version, requires: Iterable[str], rules: Rules) -> str | None:
    """From what a resolver has in hand anyway. `requires` are `Requires-Dist` lines."""
    if _is_gpu_name(name, rules):
        return "its name is that of a GPU package"
    if Runtime.from_label(version.local) not in (None, CPU) or re.search(r"torch|pt\d", version.local or ""):
        return f"its version has the label +{version.local}"
    # Many CPU packages offer torch or CuPy as an extra.
    lines = (line for line in requires if not (is_cpu_project(name, rules) and is_for_extra(line)))
    names = map(requirement_name, lines)
    return next((f"it depends on {dependency}" for dependency in names if _is_gpu_name(dependency, rules)), None)


def mentions_gpu(text: str) -> bool:
    """For what a project says of itself. Kernels that are linked statically show nowhere else."""
    return bool(_GPU_PROSE.search(text))


def is_pure_tree(folder: Path) -> bool:
    """Whether a source tree has nothing to compile and no binaries. Environments that are kept in it do not count."""
    for _, folders, names in os.walk(folder):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
        elif any(_COMPILED_SOURCE.search(name) or is_binary_name(name) for name in names):
            return False
        folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
    return True


def sign_in_files(sizes: Mapping[str, int], rules: Rules) -> str | None:
    """From the zip directory: the paths of its libraries and files of kernels, each to its unpacked size."""
    for path, size in sizes.items():
        name = posixpath.basename(path)
        if not is_native(path) or parse_soname(name, rules) or _GPU_FILE.search(path.lower()):
            return f"it holds {name}"
        if size >= LARGE_LIBRARY:
            return f"it holds a library of {size >> 20} MiB, {name}"
    return None


def is_cpu_project(name: str, rules: Rules) -> bool:
    """Whether it is one of the much-used native packages whose list of files is not worth a request."""
    return any(matches_any(name, rule.distributions) for rule in rules[CPU_PROJECTS].values())


def _is_gpu_name(name: str, rules: Rules) -> bool:
    if is_cpu_project(name, rules) or Runtime.from_label(name) == CPU:
        return False
    is_listed = any(name in rule.distributions for rule in rules[PROJECTS].values())
    return bool(is_listed or Runtime.from_label(name) or _GPU_WORD.search(name) or library_of(name, rules))
