"""Environment modules that are available but not loaded. Lmod and Environment Modules are asked alike."""

import os
import re
import subprocess
import time
from collections.abc import Collection, Iterator

from gpuresolve.host.conda_activation import parse_env
from gpuresolve.host.local.places import natural_order
from gpuresolve.util.reporter import Reporter

_COMMANDS = ("LMOD_CMD", "MODULES_CMD")
_SECONDS = 20
# Sites may have listings sent to stdout as shell code, or coloured. These bring back plain text on stderr.
_PLAIN_OUTPUT = {"LMOD_REDIRECT": "no", "LMOD_COLORIZE": "no", "MODULES_REDIRECT_OUTPUT": "0", "MODULES_COLOR": "never"}
# A module file is a program, so what it sets is learnt by loading it into a shell that then ends.
_LOAD = 'code=$("$0" sh load "$1") && eval "$code" >&2 && command -p env -0'


def available_modules(names: Collection[str], reporter: Reporter) -> Iterator[tuple[str, dict[str, str]]]:
    """Each module that is called by one of `names`, with the variables that loading it would give.

    They come in the order of `names`, and the newest first, until the time that this is worth has passed.
    """
    command = next(filter(None, map(os.environ.get, _COMMANDS)), None)
    if not command:
        return
    deadline = time.monotonic() + _SECONDS
    try:
        listing = _run([command, "sh", "-t", "avail"], deadline).stderr
        for module in _modules_named(names, os.fsdecode(listing)):
            loaded = _run(["/bin/sh", "-c", _LOAD, command, module], deadline)
            if loaded.returncode == 0:
                yield module, parse_env(os.fsdecode(loaded.stdout))
    except (OSError, subprocess.TimeoutExpired) as error:
        reporter.note(f"could not look through the available modules: {error}")


def _run(arguments: list[str], deadline: float) -> subprocess.CompletedProcess[bytes]:
    timeout = max(deadline - time.monotonic(), 0)
    variables = os.environ | _PLAIN_OUTPUT
    return subprocess.run(arguments, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)


def _modules_named(names: Collection[str], listing: str) -> list[str]:
    """Sites write `cuDNN/9.10`, `libs/cudnn/9.10` and `cudnn-9.10-gcc`. Other lines are folders and remarks."""
    lines = (re.match(r"(\w[\w.+/-]*\w)(?:$|[ (])", line) for line in listing.splitlines())
    modules = {line[1] for line in lines if line} - set(os.environ.get("LOADEDMODULES", "").split(":"))
    newest_first = sorted(modules, key=natural_order, reverse=True)
    patterns = [re.compile(rf"(?:^|/){re.escape(name)}(?:$|[/_.0-9-])", re.IGNORECASE) for name in names]
    return list(dict.fromkeys(module for pattern in patterns for module in newest_first if pattern.search(module)))
