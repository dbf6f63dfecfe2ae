"""The scripts that a wheel installs. PyPA's installer is slow to import, so it is loaded only where it is needed."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpuresolve.installer.quoting import shebang

_ENTRY_POINT = """
import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({call}())
"""


def entry_point_script(name: str, module: str, call: str, section: str, python: Path) -> tuple[str, bytes]:
    """The file name and contents of the program that runs an entry point."""
    first_line = shebang(str(python))
    if os.name != "nt":
        return name, (first_line + _ENTRY_POINT.format(module=module, name=call.partition(".")[0], call=call)).encode()
    from installer.scripts import Script
    from installer.utils import get_launcher_kind

    script = Script(name, module, call, "gui" if section == "gui" else "console")
    return script.generate(first_line.removeprefix("#!"), get_launcher_kind())


def with_interpreter(script: str, python: Path) -> Iterator[bytes]:
    """A file of a wheel's `scripts` folder, in pieces. A first line of `#!python` is made to name the interpreter."""
    from installer.utils import fix_shebang

    with open(script, "rb") as stream, fix_shebang(stream, shebang(str(python)).removeprefix("#!")) as fixed:
        yield from iter(lambda: fixed.read(1 << 20), b"")
