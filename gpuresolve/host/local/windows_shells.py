"""Variables as commands for PowerShell and cmd, quoted so that every value stays text."""

import re

from gpuresolve.util.errors import BadInput

_CODE_PAGE = "_GPURESOLVE_CODE_PAGE"


def for_powershell(name: str, value: str) -> str:
    """Only ASCII is written: PowerShell decodes a pipe by the console's code page, and takes curly quotes as quotes."""

    def by_number(character: re.Match[str]) -> str:
        units = character[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        return "'" + "".join(f" + [char]0x{unit}" for unit in units) + " + '"

    escaped = re.sub(r"[^ -~]", by_number, value.replace("'", "''"))
    return f"$env:{name} = '{escaped}'"


def for_cmd(name: str, value: str) -> str:
    """Lines of a batch file. Carets take the place of quotes, since PATH can hold quotes of its own."""
    if re.search(r"[\r\n\x1a]", value):
        raise BadInput(f"{name} has a line break or Ctrl-Z in it, which cmd cannot read back")
    line = f"@set {name}=" + re.sub(r'[\^&|<>()"]', r"^\g<0>", value).replace("%", "%%")
    if line.isascii():
        return line
    # cmd decodes each line by the code page of that moment.
    remember = f"@for /f \"tokens=2 delims=:.\" %%a in ('chcp') do @set {_CODE_PAGE}=%%a"
    return "\r\n".join([remember, "@chcp 65001 >nul", line, f"@chcp %{_CODE_PAGE}% >nul", f"@set {_CODE_PAGE}="])
