"""Compiles an environment's modules ahead of their first import. Bytecode is removed with its module."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuresolve.host.environment import Environment
from gpuresolve.util.errors import Fault
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.workers import usable_cores

_MAX_PROCESSES, _FILES_PER_PROCESS = 16, 100

# compileall reports a file that does not parse in the same way as one that cannot be written. Packages ship templates
# and Python 2 examples as .py files, so only the second is a fault.
_COMPILE = """
import importlib.util, os, py_compile, struct, sys
for source in map(os.fsdecode, sys.stdin.buffer.read().split(b"\\0")):
    status = os.stat(source)
    header = importlib.util.MAGIC_NUMBER + struct.pack("<3L", 0, int(status.st_mtime) % 2**32, status.st_size % 2**32)
    try:
        with open(importlib.util.cache_from_source(source), "rb") as stream:
            if stream.read(16) == header:
                continue
    except OSError:
        pass
    try:
        py_compile.compile(source, doraise=True)
    except py_compile.PyCompileError:
        pass
"""


def compile_bytecode(environment: Environment, reporter: Reporter) -> None:
    """Compile all of site-packages, as uv does, except what is up to date."""
    if environment.python is None:
        return
    sites = dict.fromkeys(environment.path(kind) for kind in ("purelib", "platlib"))
    sources = [source for site in sites for source in _sources(site)]
    if not sources:
        return
    count = min(usable_cores(), _MAX_PROCESSES, len(sources) // _FILES_PER_PROCESS + 1)
    # Without site, no package's .pth file runs.
    command = [str(environment.python), "-I", "-S", "-B", "-W", "ignore", "-c", _COMPILE]

    def compile_batch(batch: Sequence[bytes]) -> None:
        process = subprocess.run(command, input=b"\0".join(batch), capture_output=True)
        if process.returncode:
            cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {process.returncode}"
            raise Fault(f"the packages are installed, but their bytecode could not be written: {cause:.300}")

    with reporter.progress(f"Compiling {len(sources):,} modules", None), ThreadPoolExecutor(count) as pool:
        list(pool.map(compile_batch, (sources[start::count] for start in range(count))))


def _sources(site: Path) -> Iterator[bytes]:
    for folder, _, names in os.walk(site):
        paths = (os.path.join(folder, name) for name in names if name.endswith(".py"))
        yield from map(os.fsencode, filter(os.path.isfile, paths))
