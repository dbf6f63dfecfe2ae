"""Variables as a modulefile, quoted so that every value stays text."""

import os
import re
from collections.abc import Mapping

from gpuresolve.util.errors import BadInput

#: "modulefile" is Tcl, which both Lmod and Environment Modules read. Only Lmod reads "lua".
FORMATS = ("modulefile", "lua")


def modulefile(variables: Mapping[str, str], format: str) -> str:
    """Search paths are prepended, so they should hold only the entries to add."""
    for name, value in variables.items():
        if re.search(r"[\r\n]", value):
            raise BadInput(f"{name} has a line break in it, which a modulefile cannot set")
    prefix = variables.get("CONDA_PREFIX") or variables.get("VIRTUAL_ENV")
    summary = f"The environment {prefix}" if prefix else "This machine's GPU libraries"
    if format == "lua":
        lines = [f"whatis({_lua(summary)})"]
        for name, value in variables.items():
            lines.append(f'{"prepend_path" if _is_search_path(name) else "setenv"}("{name}", {_lua(value)})')
    else:
        lines = ["#%Module1.0", f"module-whatis {_tcl(summary)}"]
        for name, value in variables.items():
            lines.append(f"{'prepend-path' if _is_search_path(name) else 'setenv'} {name} {_tcl(value)}")
    return os.linesep.join([*lines, ""])


def _is_search_path(name: str) -> bool:
    """CUDA_PATH and its like name one folder."""
    return bool(re.fullmatch(r"(C|PYTHON|MAN|.*_(LIBRARY|INCLUDE|PREFIX|CONFIG)_|LIBRARY_)?PATH|XDG_\w+_DIRS", name))


def _tcl(text: str) -> str:
    """Tcl may read the file in another encoding than it was written in, so letters beyond ASCII go by number."""
    escaped = re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", text)
    return '"' + re.sub(r"[\x80-\ud7ff]", lambda letter: f"\\u{ord(letter[0]):04x}", escaped) + '"'


def _lua(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text) + '"'
