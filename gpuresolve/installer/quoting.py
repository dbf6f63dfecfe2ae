"""Quotes paths for shebangs and activation scripts, whatever characters they hold."""

import os
import re
import shlex

from gpuresolve.util.errors import BadInput

_LONGEST_SHEBANG = 127


def shebang(python: str) -> str:
    """The first lines of a script that `python` runs, without the last line break. Write them as UTF-8."""
    try:
        # The kernel takes the path as bytes, whatever the locale is, and Python then reads the same line as UTF-8.
        python = os.fsencode(python).decode()
    except UnicodeDecodeError:
        raise BadInput(f"{python!a} is not UTF-8, so no script can name it; use another --prefix") from None
    if os.name == "nt":
        return f'#!"{python}"' if " " in python else f"#!{python}"
    if len(python.encode()) + 3 <= _LONGEST_SHEBANG and not re.search(r"\s", python):
        return f"#!{python}"
    return f"#!/bin/sh\n'''exec' {quote_for_shebang(python)} \"$0\" \"$@\"\n' '''"


def quote_for_shebang(path: str) -> str:
    """One word for /bin/sh, which Python must also be able to read as part of a string in triple quotes."""
    return shlex.quote(path).replace("\\", "'\"\\\\\"'")


def quote_for_activate(path: str, suffix: str) -> str:
    """One word for the shell whose scripts end in `suffix`."""
    if suffix == ".fish":
        return "'" + re.sub(r"['\\]", r"\\\g<0>", path) + "'"
    if suffix == ".csh":
        return shlex.quote(path).replace("!", "\\!")
    return shlex.quote(path)
