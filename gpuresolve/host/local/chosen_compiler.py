"""A CUDA compiler that the user has named in CUDACXX, and whether a command is likely to start any compiler."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuresolve.util.reporter import Reporter

#: Compilers, build tools, and installers that may build from source.
_BUILDING = re.compile(
    r"nvcc|hipcc|nvc|nvfortran|.*\+\+.*|(.*-)?(g?cc|clang)(-\d+)?|c?cmake|g?make|ninja|meson|bazel(isk)?|scons|cargo"
    r"|configure|setup\.py|build(\.sh)?|pip[\d.]*|uv"
)
_LAUNCHING = re.compile(r"python[\d.]*t?|(ba|z|da)?sh|env|time|nice|srun")


def may_compile(command: Sequence[str]) -> bool:
    """Judged by the program's name, or by what a shell or Python is told to run."""
    names = [os.path.basename(word).removesuffix(".exe") for argument in command for word in argument.split()]
    candidates = names if names and _LAUNCHING.fullmatch(names[0]) else names[:1]
    return any(map(_BUILDING.fullmatch, candidates))


def flags_for_compiler(
    compiler: str, home: Path, includes: Iterable[Path], libraries: Iterable[Path], reporter: Reporter
) -> dict[str, str]:
    """Tell a compiler of the toolkit, and of the folders outside it, such as the HPC SDK's `math_libs`.

    CMake reads CUDAFLAGS. The user's own flags come last, and so they win.
    """
    program = compiler if os.path.isfile(compiler) else compiler.split()[0]
    name, present = os.path.basename(program), os.environ.get("CUDAFLAGS", "")
    flags = [f"-I{folder}" for folder in dict.fromkeys(includes) if not folder.is_relative_to(home)]
    flags += [f"-L{folder}" for folder in dict.fromkeys(libraries) if not folder.is_relative_to(home)]
    variables = {}
    if "clang" in name:
        # The same flags serve for compiling and for linking, and clang would warn of those that it has no use for.
        flags = [*[f"--cuda-path={home}"] * ("--cuda-path" not in present), *flags, "-Qunused-arguments"]
    elif name in ("nvc++", "nvc"):
        variables["NVHPC_CUDA_HOME"] = os.environ.get("NVHPC_CUDA_HOME") or str(home)
    elif name == "nvcc" and os.sep in program and not Path(program).resolve().is_relative_to(home.resolve()):
        reporter.warn(f"CUDACXX is kept as {compiler}, although the toolkit is {home}; unset it to use that one's")
    added = [word for word in map(shlex.quote, flags) if f" {word} " not in f" {present} "]
    return variables | ({"CUDAFLAGS": " ".join([*added, present]).strip()} if flags else {})
