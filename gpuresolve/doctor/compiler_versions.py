"""Finds a compiler's release. A compiler inside the examined environment is never run: its files are read instead."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from gpuresolve.binary.region import open_region
from gpuresolve.doctor.untrusted import is_inside, variables_without
from gpuresolve.model.build import Runtime
from gpuresolve.util.errors import BadInput

_TIME_LIMIT = 10
_NVCC = re.compile(r"release (\d+)\.(\d+)")
_NVCC_BANNER = re.compile(rb"Cuda compilation tools, release (\d\d?)\.(\d\d?)\b")
_NVCC_RECORD = re.compile(r"cuda-nvcc(?:-tools|-impl)?-(\d\d?)\.(\d\d?)\.")
_CLANG = re.compile(r"clang version (\d+)")
# The last number on the first line, after the distributor's own in brackets.
_GCC = re.compile(r"\) (\d+)\.\d")
#: A part of a compiler's name, its kind, and its own folder, which is named for its release.
_LAYOUTS = (("clang", "clang", "lib/clang/*"), (r"g?cc|[gc]\+\+", "gcc", "lib/gcc/*/*"))


def nvcc_release(path: str, prefix: Path) -> Runtime | None:
    """The CUDA release of an nvcc, or None if it does not say."""
    match = _read_nvcc(path, prefix) if is_inside(path, prefix) else _NVCC.search(_ask(path, prefix))
    return Runtime("cuda", (int(match[1]), int(match[2]))) if match else None


def host_compiler(path: str, prefix: Path) -> tuple[str, int] | None:
    """`gcc` or `clang`, and its major release."""
    if is_inside(path, prefix):
        return _read_host_compiler(Path(os.path.realpath(path)))
    text = _ask(path, prefix)
    if match := _CLANG.search(text):
        return "clang", int(match[1])
    match = _GCC.search(text.partition("\n")[0])
    return ("gcc", int(match[1])) if match and re.search(r"gcc|g\+\+|Free Software", text, re.IGNORECASE) else None


def _read_nvcc(path: str, prefix: Path) -> re.Match[str] | re.Match[bytes] | None:
    """Find the version banner in the program's bytes, or use conda's record where `nvcc` is a wrapper script."""
    with suppress(BadInput), open_region(Path(path)) as program:
        for _, banner in program.search(_NVCC_BANNER):
            return banner
    records = (_NVCC_RECORD.match(record.name) for record in prefix.glob("conda-meta/cuda-nvcc-*.json"))
    return next(filter(None, records), None) if os.path.basename(path) == "nvcc" else None


def _read_host_compiler(program: Path) -> tuple[str, int] | None:
    for name, kind, pattern in _LAYOUTS:
        if re.search(name, program.name):
            if numbered := re.search(r"-(\d\d?)$", program.name):
                return kind, int(numbered[1])
            folders = (re.match(r"\d\d?\b", folder.name) for folder in program.parent.parent.glob(pattern))
            majors = {int(match[0]) for match in folders if match}
            return (kind, majors.pop()) if len(majors) == 1 else None
    return None


def _ask(path: str, prefix: Path) -> str:
    """Run `--version` with the prefix off PATH, where a wrapper such as ccache looks for the real compiler."""
    try:
        done = subprocess.run(
            [path, "--version"],
            env=variables_without(prefix),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIME_LIMIT,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
