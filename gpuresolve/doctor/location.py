"""`moved-environment`: scripts that still name the place where the environment was made."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuresolve.doctor.findings import Finding
from gpuresolve.util.files import text_or_nothing
from gpuresolve.util.wording import listing

#: Scripts into which the prefix is written. Those of other packages may name any Python on purpose.
_SCRIPTS = ("bin/activate", "bin/pip", "bin/pydoc3")
_SHEBANG = re.compile(r"#!(/.*)/bin/python[\d.]*t?\n")
#: The prefix as a shell word: in an activation script, or in the shebang for a path that is long or has spaces.
_QUOTED = re.compile(r"^(?:\s*(?:export )?VIRTUAL_ENV=|'''exec' )(.+)", re.MULTILINE)


def moved_environment(prefix: Path) -> Iterator[Finding]:
    """A warning, since its Python still works, and another machine may well see it at the path that it names."""
    stale: dict[str, list[str]] = {}
    for script in _SCRIPTS:
        named = _prefix_in(text_or_nothing(prefix / script, 1 << 14))
        if named and not (os.path.exists(named) and os.path.samefile(named, prefix)):
            stale.setdefault(named, []).append(script)
    for old, scripts in stale.items():
        message = (
            f"{prefix} was moved or copied: its scripts ({listing(scripts)}) still point to {old}, so they fail or use"
            " another environment. Make it again here; gpuresolve pack makes one that can move."
        )
        link = f"mkdir -p {shlex.quote(os.path.dirname(old))} && {shlex.join(['ln', '-s', str(prefix), old])}"
        yield Finding("moved-environment", "warning", message, "" if os.path.lexists(old) else link)


def _prefix_in(script: str) -> str | None:
    """The absolute prefix that a script names. A relocatable one computes its prefix, and names none."""
    paths = _SHEBANG.findall(script)
    for text in _QUOTED.findall(script):
        with suppress(ValueError):
            paths += [re.sub(r"/bin/python[\d.]*t?$", "", word) for word in shlex.split(text)[:1]]
    # A path that is not UTF-8 was read with replacement characters.
    return next((path for path in paths if path.startswith("/") and "\ufffd" not in path), None)
