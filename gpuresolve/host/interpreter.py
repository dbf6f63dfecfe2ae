"""Finds Python interpreters, and runs one to describe it."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from gpuresolve.host.interpreter_files import Interpreter, read_python
from gpuresolve.rules.tags import Fields, cpu_name, parse_field
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text
from gpuresolve.util.schema import decode

TIME_LIMIT = 30
#: A line such as `3.12`, `3.13.0rc1`, `3.14t-dev`, or uv's full `cpython-3.13.1+freethreaded-linux-x86_64-gnu`.
_PINNED_PYTHON = (
    r"(?m)^\s*(?:cpython[-@])?(3\.\d\d?)(?:\.\d+)?(?:(?:a|b|rc)\d+)?(t|\+freethreaded)?"
    r"(?:-dev|-(?:linux|macos|windows)-\S+)?\s*$"
)

# One line, and the last, since a sitecustomize may print too.
_INSPECT_SCRIPT = """
import json, os, platform, sys, sysconfig
paths = sysconfig.get_paths()
is_venv = sys.prefix != getattr(sys, "real_prefix", sys.base_prefix)
print("\\n" + json.dumps({
    "implementation": platform.python_implementation(),
    "executable": sys.executable,
    "version": "%d.%d.%d" % sys.version_info[:3],
    "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    "cpu": platform.machine(),
    "prefix": sys.prefix,
    "is_venv": is_venv,
    "externally_managed": not is_venv and os.path.isfile(os.path.join(paths["stdlib"], "EXTERNALLY-MANAGED")),
    "paths": paths,
    "sys_path": sys.path,
}))
"""


def inspect_python(path: Path) -> Interpreter:
    """Run an interpreter to learn its version and paths."""
    import subprocess

    try:
        # -I ignores PYTHONUTF8, and both processes must decode file names alike.
        command = [str(path.absolute()), "-I", "-B", f"-Xutf8={sys.flags.utf8_mode}", "-c", _INSPECT_SCRIPT]
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIME_LIMIT)
    except OSError as error:
        raise BadInput(f"cannot run the Python at {path}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise BadInput(f"the Python at {path} did not answer in {TIME_LIMIT} s") from error
    try:
        answer = json.loads(process.stdout.splitlines()[-1])
        implementation = answer.pop("implementation")
    except (IndexError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BadInput(f"{path} is not a working Python 3" + (f": {cause:.200}" if cause else "")) from error
    if implementation != "CPython":
        raise BadInput(f"{path} is {implementation}, and GPU packages are built for CPython")
    return decode(Interpreter, answer | {"cpu": cpu_name(answer["cpu"], sys.platform)}, f"the answer of {path}")


def python_fields(wanted: str | None, environment: Path | None = None) -> tuple[Fields, str]:
    """A target's Python and its origin: the one `wanted` by `--python`, else the environment's, else this one."""
    if wanted and is_version(wanted):
        return parse_field("python", wanted, "--python"), "--python"
    path = find_python(wanted) if wanted else environment
    if wanted and not path:
        raise BadInput(f"--python {wanted!r:.200} is neither a version such as 3.12 nor an interpreter")
    if path:
        # Only an interpreter that the user named is run. An environment may merely lie in the folder.
        interpreter = inspect_python(path) if wanted else read_python(path)
        return {"python": interpreter.version, "free_threaded": interpreter.free_threaded}, str(path)
    version = Version(".".join(map(str, sys.version_info[:3])))
    return {"python": version, "free_threaded": "t" in getattr(sys, "abiflags", "")}, sys.executable


def version_named(wanted: str) -> str:
    """The version that a value of `--python` stands for, learnt without running anything."""
    if is_version(wanted):
        return wanted
    if (path := find_python(wanted)) is None:
        raise BadInput(f"{wanted!r:.200} is neither a version such as 3.12 nor an interpreter")
    interpreter = read_python(path)
    return f"{interpreter.version}{'t' * interpreter.free_threaded}"


def pinned_python(folder: Path = Path()) -> str | None:
    """The version in `.python-version`, the file of pyenv and uv. One that names an environment is not ours to read."""
    file = folder / ".python-version"
    text = read_text(file) if file.is_file() else ""
    version = re.search(_PINNED_PYTHON, text)
    return version[1] + "t" * bool(version[2]) if version else None


def is_users_own(wanted: str) -> bool:
    """Whether it is a Python that the user has put on PATH, as by loading a module or activating an environment."""
    path = None if is_version(wanted) else find_python(wanted)
    if path is None or not re.fullmatch(r"python[\d.]*t?(\.exe)?", path.name):
        return False
    return path.parent in map(Path, _program_folders())


def _program_folders() -> list[str]:
    """PATH without its relative entries, which would find programs in whatever folder is current."""
    return [folder for folder in os.get_exec_path() if os.path.isabs(folder)]


def is_version(wanted: str) -> bool:
    """Whether a value of `--python` is meant as a version rather than as a program."""
    return bool(re.fullmatch(r"[\d.]+t?", wanted)) and wanted[0] != "."


def find_python(wanted: str) -> Path | None:
    """The interpreter for `3.12`, `3.12.3` or `3.13t`; or for a path, a command's name or an environment's folder."""
    if not is_version(wanted):
        path = Path(os.path.expanduser(wanted))
        places = (path, path / "bin" / "python", path / "Scripts" / "python.exe", path / "python.exe")
        program = next(filter(os.path.isfile, places), None) or shutil.which(wanted)
        return Path(program).absolute() if program else None
    fields = parse_field("python", wanted, "--python")
    version, free_threaded = fields["python"], fields["free_threaded"]
    for candidate in _candidates(f"{version.major}.{version.minor}", free_threaded):
        try:
            interpreter = inspect_python(candidate)
        except BadInput:
            # pyenv leaves a shim on PATH for every release, and those of the inactive ones fail.
            continue
        release = interpreter.version.release[: len(version.release)]
        if release == version.release and interpreter.free_threaded == free_threaded:
            return interpreter.executable
    return None


def own_python() -> Path | None:
    """The running interpreter, unless a launcher unpacked it for this run alone: nothing lasting may link to that."""
    return None if "gpuresolve_temporary_python" in sys._xoptions else Path(sys.executable)


def _candidates(minor: str, free_threaded: bool) -> Iterator[Path]:
    """This interpreter, those on PATH, then those that pyenv and uv keep."""
    name = f"python{minor}{'t' if free_threaded else ''}"
    if minor == f"{sys.version_info.major}.{sys.version_info.minor}" and (own := own_python()):
        yield own
    for folder in _program_folders():
        if program := shutil.which(name if os.name == "posix" else "python", path=folder):
            yield Path(program)
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")) / "versions"
    uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or os.path.expanduser("~/.local/share/uv/python"))
    for store in (pyenv, uv):
        managed = store.glob(f"*/bin/{name}")
        yield from sorted(managed, key=lambda path: [int(n) for n in re.findall(r"\d+", path.parts[-3])])[::-1]
