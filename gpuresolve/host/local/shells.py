"""Variables as commands for a shell, quoted so that every value stays text."""

import re
import shlex
from collections.abc import Callable, Mapping

from gpuresolve.util.errors import BadInput

_CODE_PAGE = "_GPURESOLVE_CODE_PAGE"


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


def _powershell(name: str, value: str) -> str:
    """Only ASCII is written: PowerShell decodes a pipe by the console's code page, and takes curly quotes as quotes."""

    def by_number(character: re.Match[str]) -> str:
        units = character[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        return "'" + "".join(f" + [char]0x{unit}" for unit in units) + " + '"

    escaped = re.sub(r"[^ -~]", by_number, value.replace("'", "''"))
    return f"$env:{name} = '{escaped}'"


def _cmd(name: str, value: str) -> str:
    """Lines of a batch file. Carets take the place of quotes, since PATH can hold quotes of its own."""
    if re.search(r"[\r\n\x1a]", value):
        raise BadInput(f"{name} has a line break or Ctrl-Z in it, which cmd cannot read back")
    line = f"@set {name}=" + re.sub(r'[\^&|<>()"]', r"^\g<0>", value).replace("%", "%%")
    if line.isascii():
        return line
    # cmd decodes each line by the code page of that moment.
    remember = f"@for /f \"tokens=2 delims=:.\" %%a in ('chcp') do @set {_CODE_PAGE}=%%a"
    return "\r\n".join([remember, "@chcp 65001 >nul", line, f"@chcp %{_CODE_PAGE}% >nul", f"@set {_CODE_PAGE}="])


SHELLS: dict[str, Callable[[str, str], str]] = {
    **dict.fromkeys(("sh", "bash", "zsh"), _sh),
    "fish": _fish,
    **dict.fromkeys(("csh", "tcsh"), _csh),
    **dict.fromkeys(("powershell", "pwsh"), _powershell),
    "cmd": _cmd,
}


def script(variables: Mapping[str, str], shell: str) -> str:
    """Each command ends in `;`, so that the text also works when a shell joins its lines. cmd has no such mark."""
    end = "\r\n" if shell == "cmd" else ";\n"
    return "".join(f"{SHELLS[shell](name, value)}{end}" for name, value in variables.items())
