"""`toolchain`: the compilers that would build an extension or a kernel for the environment. These are all warnings."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from gpuresolve.compat.vendors.cuda import compiler_knows
from gpuresolve.doctor import fixes
from gpuresolve.doctor.compiler_versions import host_compiler, nvcc_release
from gpuresolve.doctor.findings import Finding
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.host.local.toolkits import usable_toolkits
from gpuresolve.model.build import Runtime
from gpuresolve.rules.doctor import CLANG_CUDA, NVCC_HOSTS
from gpuresolve.rules.hardware import SM
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.files import text_or_nothing

_HEADER_LIMITS = {"gcc": (r"#if __GNUC__ > (\d+)", 0), "clang": (r"__clang_major__ >= *(\d+)", -1)}


@dataclass(frozen=True)
class _Nvcc:
    path: str
    release: Runtime

    def __str__(self) -> str:
        return f"{self.path} ({self.release.title})"


def unsuitable_compilers(inventory: Inventory) -> Iterator[Finding]:
    """Check nvcc against the environment and the GPUs, and the host compiler and clang against nvcc."""
    runtime = inventory.runtime
    if not runtime or runtime.kind != "cuda" or inventory.settings.cpu:
        return
    nvcc = _find_nvcc(inventory)
    if nvcc:
        yield from _nvcc_release(nvcc, runtime, inventory)
        yield from _host_compiler(nvcc, inventory)
    yield from _clang(nvcc, inventory)


def _find_nvcc(inventory: Inventory) -> _Nvcc | None:
    """The nvcc that CMake and torch's extension builder would choose if the environment were active."""
    homes = (f"{home}/bin/nvcc" for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name)))
    for name in (os.environ.get("CUDACXX", ""), *homes, "nvcc"):
        if (path := _which(name, inventory)) and (release := nvcc_release(path, inventory.environment.prefix)):
            return _Nvcc(path, release)
    return None


def _nvcc_release(nvcc: _Nvcc, runtime: Runtime, inventory: Inventory) -> Iterator[Finding]:
    if gpus := _unknown_gpus(nvcc.release, inventory):
        cause = f"cannot compile for sm+{','.join(map(str, gpus))}"
    elif nvcc.release.release[:1] < runtime.release[:1]:
        cause = f"is older than the environment's {runtime.title}"
    else:
        return
    message = (
        f"{nvcc} {cause}. This affects building extensions, and packages that run nvcc while they work, such as PyCUDA,"
        " which takes the one on PATH. Use a compatible toolkit."
    )
    yield _warning(message, _other_toolkit(runtime, inventory))


def _other_toolkit(runtime: Runtime, inventory: Inventory) -> str:
    """A command that selects a compatible installed toolkit, or else installs the nvcc of conda-forge."""
    libraries = inventory.library_finder.find(coverage=False)
    if usable := usable_toolkits(runtime, libraries, inventory.targets, inventory.rules):
        return _select(usable[0].path)
    prefix = f"{inventory.environment.prefix}-nvcc"
    cuda = None if _unknown_gpus(runtime.line, inventory) else runtime.line.number
    command = fixes.install(inventory, ["nvcc"], prefix=prefix, backend="conda", cuda=cuda)
    return f"{command} && {_select(prefix)}"


def _select(toolkit: str) -> str:
    return f"{fixes.put_first(f'{toolkit}/bin', 'PATH')} CUDA_HOME={shlex.quote(toolkit)}"


def _host_compiler(nvcc: _Nvcc, inventory: Inventory) -> Iterator[Finding]:
    named = (os.environ.get(name, "") for name in ("NVCC_CCBIN", "CUDAHOSTCXX", "CXX", "CC"))
    path = next(filter(None, (_which(name, inventory) for name in (*named, "gcc", "g++"))), None)
    compiler = path and host_compiler(path, inventory.environment.prefix)
    if not compiler or "-allow-unsupported-compiler" in os.environ.get("NVCC_PREPEND_FLAGS", ""):
        return
    kind, major = compiler
    newest = _newest_host(nvcc, kind, inventory)
    if newest and major > newest:
        message = f"{nvcc} rejects the host compiler {path} ({kind} {major}): it takes {kind} up to {newest}."
        driver = "g++" if kind == "gcc" else "clang++"
        older = (_which(f"{driver}-{number}", inventory) for number in range(newest, newest - 4, -1))
        choice = shlex.quote(next(filter(None, older), f"{driver}-{newest}"))
        yield _warning(message, f"export NVCC_CCBIN={choice} CUDAHOSTCXX={choice} CXX={choice}")


def _newest_host(nvcc: _Nvcc, kind: str, inventory: Inventory) -> int | None:
    """The newest host compiler that nvcc accepts, from the toolkit's own header or else from the rules."""
    root = Path(os.path.realpath(nvcc.path)).parent.parent
    pattern, shift = _HEADER_LIMITS[kind]
    for header in (*root.glob("include/crt/host_config.h"), *root.glob("targets/*/include/crt/host_config.h")):
        if stated := re.search(pattern, text_or_nothing(header)):
            return int(stated[1]) + shift
    rules = {Runtime.parse(f"cuda+{number}").release: rule for number, rule in inventory.rules[NVCC_HOSTS].items()}
    release = max((release for release in rules if release <= nvcc.release.release), default=None)
    return getattr(rules[release], kind) if release else None


def _clang(nvcc: _Nvcc | None, inventory: Inventory) -> Iterator[Finding]:
    """Check a clang only if a variable names it, since most that are installed never compile CUDA code."""
    paths = filter(None, (_which(os.environ.get(name, ""), inventory) for name in ("CUDACXX", "CXX", "CC")))
    chosen = ((path, host_compiler(path, inventory.environment.prefix)) for path in paths)
    path, major = next(((path, kind[1]) for path, kind in chosen if kind and kind[0] == "clang"), ("", 0))
    known = {int(number): rule.cuda for number, rule in inventory.rules[CLANG_CUDA].items()}
    number = min((number for number in known if number >= major), default=None)
    if not path or number is None:
        return
    toolkit = nvcc.release if nvcc else inventory.runtime
    newest, archs = known[number], inventory.rules[SM]
    if newer := [sm for sm in _unknown_gpus(newest, inventory) if archs[str(sm)].first.release > newest.release]:
        cause = f"cannot compile for sm+{','.join(map(str, newer))}"
    elif toolkit and toolkit.release > newest.release:
        cause = f"does not know {toolkit.title}"
    else:
        return
    message = f"{path} (clang {major}) {cause}: as a CUDA compiler it goes up to {newest.title}."
    yield _warning(message, f"export CUDACXX={shlex.quote(nvcc.path if nvcc else 'nvcc')}")


def _unknown_gpus(release: Runtime, inventory: Inventory) -> list[int]:
    gpus = sorted({sm for target in inventory.targets for sm in target.sm})
    return [sm for sm in gpus if not compiler_knows(release, sm, inventory.rules)]


def _which(command: str, inventory: Inventory) -> str | None:
    """Find a compiler on PATH. It is the last word that is no option, as in `CXX="ccache g++ -m64"`."""
    words = [word for word in command.split() if not word.startswith("-")]
    folders = os.pathsep.join([str(inventory.environment.prefix / "bin"), *os.get_exec_path()])
    return shutil.which(command, path=folders) or shutil.which(words[-1], path=folders) if words else None


def _warning(message: str, fix: str) -> Finding:
    return Finding("toolchain", "warning", message, fix)
