"""Variables as commands for a shell, quoted so that every value stays text."""

import re
import shlex
from collections.abc import Callable, Mapping

from gpuresolve.host.local.windows_shells import for_cmd, for_powershell
from gpuresolve.util.errors import BadInput


def _sh(name: str, value: str) -> str:
    return f"export {name}={shlex.quote(value)}"


def _fish(name: str, value: str) -> str:
    escaped = re.sub(r"[\\']", r"\\\g<0>", value)
    return f"set -gx {name} '{escaped}'"


def _csh(name: str, value: str) -> str:
    """csh expands `!` even between single quotes, and its backquotes turn line ends into spaces."""
    if "\n" in value:
        raise BadInput(f"{name} has a line break in it, which csh cannot read back")
    escaped = re.sub(r"[\\'!]", r"'\\\g<0>'", value)
    return f"setenv {name} '{escaped}'"


SHELLS: dict[str, Callable[[str, str], str]] = {
    **dict.fromkeys(("sh", "bash", "zsh"), _sh),
    "fish": _fish,
    **dict.fromkeys(("csh", "tcsh"), _csh),
    **dict.fromkeys(("powershell", "pwsh"), for_powershell),
    "cmd": for_cmd,
}


def script(variables: Mapping[str, str], shell: str) -> str:
    """Each command ends in `;`, so that the text also works when a shell joins its lines. cmd has no such mark."""
    end = "\r\n" if shell == "cmd" else ";\n"
    return "".join(f"{SHELLS[shell](name, value)}{end}" for name, value in variables.items())
