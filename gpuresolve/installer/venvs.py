"""Chooses the interpreter, and makes a virtual environment inside a transaction."""

import os
import platform
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from gpuresolve.host.environment import PYTHON, SCRIPTS, TEMP_PREFIX, Environment, site_folders
from gpuresolve.host.interpreter import find_python, inspect_python, is_version, own_python
from gpuresolve.host.interpreter_files import Interpreter
from gpuresolve.installer.quoting import quote_for_activate
from gpuresolve.installer.stage import Scheme
from gpuresolve.model.plan import Artifact, Plan
from gpuresolve.model.target import Target
from gpuresolve.rules.tags import cpu_name
from gpuresolve.util.errors import BadInput, Fault, Refusal

_SYSTEMS = {"linux": "linux", "win32": "windows", "darwin": "macos"}
#: What an otherwise empty folder may hold: a mount point has the first.
_IGNORED_ENTRIES = ("lost+found", ".DS_Store", ".gitignore", ".gitkeep")


def check_platform(plan: Plan) -> None:
    """Refuse a plan whose programs this machine cannot run."""
    host = f"{_SYSTEMS.get(sys.platform, sys.platform)}-{cpu_name(platform.machine(), sys.platform)}"
    for target in plan.targets:
        planned = target.platform
        if planned == host and target.os == "linux" and (target.musl or target.glibc):
            host_libc = "musl" if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "") else "glibc"
            planned_libc = "musl" if target.musl else "glibc"
            if host_libc != planned_libc:
                raise _wrong_platform(f"{planned} with {planned_libc}", f"{host} with {host_libc}")
        if planned != host:
            raise _wrong_platform(planned, host)


def choose_python(
    plan: Plan, environment: Environment, wanted: str | None, provide: Callable[[str], Path], python: Path | None = None
) -> Path:
    """The environment's interpreter, or the one that it would be made from. Refuses what cannot be installed into.

    `wanted` is `--python`, `provide` fetches a version that this machine lacks, and `python` is an earlier choice.
    """
    check_platform(plan)
    target = plan.targets[0]
    if environment.exists:
        _check_existing(environment, target)
        return environment.interpreter.executable
    _check_empty(environment.prefix)
    if python is not None:
        return python
    if wanted and not is_version(wanted):
        if (executable := find_python(wanted)) is None:
            raise BadInput(f"--python {wanted}: no such interpreter")
        _check_version(inspect_python(executable), target, str(executable), "name another with --python")
        return executable
    is_same_version = _minor(sys.version_info[:2], "t" in getattr(sys, "abiflags", "")) == target.python_minor
    if not wanted and is_same_version and (own := own_python()):
        return own
    version = (
        wanted if wanted and wanted.startswith(f"{target.python_minor.removesuffix('t')}.") else target.python_minor
    )
    return find_python(version) or provide(version)


def existing_scheme(environment: Environment) -> Scheme:
    prefix, interpreter = environment.prefix, environment.interpreter
    paths = {kind: environment.path(kind) for kind in ("purelib", "platlib", "scripts", "data")}
    paths["headers"] = _venv_headers(prefix, paths["purelib"]) if interpreter.is_venv else environment.path("include")
    if not all(path.is_relative_to(prefix) for path in paths.values()):
        raise BadInput(f"{environment.python} belongs to {interpreter.prefix}, so {prefix} is not an environment")
    return Scheme(prefix, environment.python or interpreter.executable, paths)


def make_venv(environment: Environment, staged: Path, python: Path) -> tuple[Scheme, Artifact | None]:
    """Make in `staged` a venv that will work at the prefix. Also returns the interpreter's own pip wheel."""
    prefix, inherits = environment.prefix, environment.inherits
    system_site = "1" if inherits and not inherits.is_venv else ""
    if len(str(prefix).splitlines()) > 1:
        raise BadInput(f"{str(prefix)!r} has a line break, which pyvenv.cfg cannot hold; name another with --prefix")
    # A shell expands its prompt each time that it shows it, so no quoting would keep `$(...)` from running there.
    prompt = re.sub(r"[^\w .+@-]", "_", prefix.name)
    pip = Path(_run_builder(python, staged, prompt, system_site, prefix))
    configuration = staged / "pyvenv.cfg"
    configuration.write_bytes(configuration.read_bytes().replace(bytes(staged), bytes(prefix)))
    for script in (staged / SCRIPTS).glob("[aA]ctivate*"):
        _write_prefix(script, prefix)
    if not (prefix / ".gitignore").exists():
        (staged / ".gitignore").write_text("*\n")
    (site,) = site_folders(staged)
    if inherits and inherits.is_venv:
        folders = [str(folder) for folder in inherits.sys_path if folder.name in ("site-packages", "dist-packages")]
        (site / "_inherited.pth").write_text("".join(f"import site; site.addsitedir({name!a})\n" for name in folders))
    site = prefix / site.relative_to(staged)
    paths = {"purelib": site, "platlib": site, "scripts": prefix / SCRIPTS, "data": prefix}
    scheme = Scheme(prefix, prefix / PYTHON, paths | {"headers": _venv_headers(prefix, site)})
    return scheme, Artifact(pip.name, pip.as_uri()) if pip.name else None


def _run_builder(python: Path, staged: Path, prompt: str, system_site: str, prefix: Path) -> str:
    failure = f"{python} could not make a virtual environment in {prefix}"
    if python == own_python() and _venv_is_standard():
        from gpuresolve.installer import venv_builder

        try:
            return venv_builder.create(str(staged), prompt, system_site)
        except (OSError, ValueError) as error:
            raise Fault(f"{failure}: {error}") from error
    script = Path(__file__).with_name("venv_builder.py")
    command = [str(python), "-I", "-B", str(script), str(staged), prompt, system_site]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Fault(f"{failure}: {cause:.300}")
    return os.fsdecode(process.stdout.rpartition(b"\n")[2])


def _venv_is_standard() -> bool:
    """A program that calls the API may have a `venv.py` of its own, which an import would run."""
    spec = find_spec("venv")
    return spec is not None and spec.origin == os.path.join(sysconfig.get_path("stdlib"), "venv", "__init__.py")


def _write_prefix(script: Path, prefix: Path) -> None:
    """venv pastes the path between double quotes or, in later releases, quotes it for sh whatever the shell is."""
    text = os.fsdecode(script.read_bytes())
    if script.suffix == ".bat":
        text = re.sub(r"set (\w+=__PREFIX__)", r'set "\1"', text)
        text = text.replace("__PREFIX__", str(prefix).replace("%", "%%"))
    else:
        text = re.sub(r'("?)__PREFIX__\1', lambda _: quote_for_activate(str(prefix), script.suffix), text)
    script.write_bytes(os.fsencode(text))


def _venv_headers(prefix: Path, site: Path) -> Path:
    """Where pip puts them."""
    return prefix / "include" / "site" / site.parent.name


def _check_existing(environment: Environment, target: Target) -> None:
    interpreter = environment.interpreter
    if interpreter.externally_managed:
        raise BadInput(
            f"the Python in {environment.prefix} is externally managed, so packages may not be installed into it;"
            " name a new folder with --prefix"
        )
    _check_version(interpreter, target, str(environment.prefix), "name a new folder with --prefix")


def _check_version(interpreter: Interpreter, target: Target, subject: str, remedy: str) -> None:
    actual = _minor(interpreter.version.release, interpreter.free_threaded)
    if actual != target.python_minor:
        raise Refusal(f"{subject} has Python {actual}, and the plan is for Python {target.python_minor}; {remedy}")


def _check_empty(prefix: Path) -> None:
    names = os.listdir(prefix) if prefix.is_dir() else []
    if any(name not in _IGNORED_ENTRIES and not name.startswith(TEMP_PREFIX) for name in names):
        raise BadInput(f"{prefix} is neither empty nor a Python environment; name another folder with --prefix")


def _minor(release: tuple[int, ...], free_threaded: bool) -> str:
    return f"{release[0]}.{release[1]}{'t' if free_threaded else ''}"


def _wrong_platform(planned: str, host: str) -> Refusal:
    return Refusal(
        f"cannot install for {planned} on this machine, which is {host}; make a bundle with gpuresolve prefetch,"
        " and install that on the target"
    )
