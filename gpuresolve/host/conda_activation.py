"""The environment variables that activating a conda prefix sets, from its JSON files and its `activate.d` scripts."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.files import read_json, read_text
from gpuresolve.util.schema import decode
from gpuresolve.util.variable_names import is_variable_name

#: The file that holds an environment file's `variables:`, and those of `conda env config vars`.
STATE = "conda-meta/state"
#: Shell commands that source the activation scripts of `$CONDA_PREFIX`. Some of the scripts need bash.
ACTIVATE = 'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do if [ -f "$script" ]; then . "$script"; fi; done'
#: What `conda env config vars unset` leaves in place of a value.
_UNSET = "***unset***"
_SET_BY_SHELL = ("_", "SHLVL", "PWD", "OLDPWD")


def read_state(prefix: Path) -> dict[str, Any]:
    state = _read_object(prefix / STATE) if os.path.isfile(prefix / STATE) else {}
    if not isinstance(state.setdefault("env_vars", {}), dict):
        raise BadInput(f"{prefix / STATE}: env_vars should map names to values")
    return state


def stated_variables(prefix: Path) -> dict[str, str]:
    """The variables that packages declare in `env_vars.d`, overridden by those of `conda env config vars`."""
    stated: dict[str, object] = {}
    for file in sorted(prefix.glob("etc/conda/env_vars.d/*.json")):
        stated |= _read_object(file)
    stated |= read_state(prefix)["env_vars"]
    for name, value in stated.items():
        if not is_variable_name(name) or "\0" in str(value):
            raise BadInput(f"{prefix} sets {name!r:.80} on activation, and no shell can hold that variable")
    return {name: str(value) for name, value in stated.items() if value != _UNSET}


def activation_scripts(prefix: Path) -> list[Path]:
    return sorted(prefix.glob("etc/conda/activate.d/*.bat" if os.name == "nt" else "etc/conda/activate.d/*.sh"))


def activated(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that activation sets on top of `environ`, whose PATH should already lead to the prefix.

    This runs the packages' scripts. A variable that one of them unsets comes back empty.
    """
    name = prefix.name if prefix.parent.name == "envs" else str(prefix)
    changes = {"CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": name} | stated_variables(prefix)
    if os.name == "nt" or not activation_scripts(prefix):
        return changes
    before, after = _source_scripts(prefix, {**environ, **changes})
    for variable in sorted(before.keys() | after.keys()):
        if is_variable_name(variable) and variable not in _SET_BY_SHELL and before.get(variable) != after.get(variable):
            changes[variable] = after.get(variable, "")
    return changes


def script_shell() -> str:
    """The shell for packages' scripts. conda uses bash, which a small image may lack."""
    return shutil.which("bash") or "/bin/sh"


def _source_scripts(prefix: Path, environ: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The variables before and after the scripts run. Their output goes to stderr, so that no shell evaluates it."""
    program = f"/usr/bin/env -0 && printf '\\0' && {{ {ACTIVATE}; }} >&2; /usr/bin/env -0"
    process = subprocess.run(
        [script_shell(), "-c", program], env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False
    )
    before, _, after = os.fsdecode(process.stdout).partition("\0\0")
    if process.returncode or not after:
        raise Fault(f"a script in {prefix}/etc/conda/activate.d ended the shell, with exit code {process.returncode}")
    return parse_env(before), parse_env(after)


def parse_env(listing: str) -> dict[str, str]:
    """The variables in the output of `env -0`."""
    return dict(entry.split("=", 1) for entry in listing.split("\0") if "=" in entry)


def _read_object(file: Path) -> dict[str, Any]:
    return decode(dict[str, Any], read_json(file), file) if read_text(file).strip() else {}
