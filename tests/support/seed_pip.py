"""A pip for the tests' virtual environments that is cheap to install and to start.

The real one has 500 files, which every new environment would unpack and every `pip check` would compile. This wheel has
two, and imports the rest from one unpacked copy of the real pip, so that tests still get pip's own verdicts.
"""

import sysconfig
from pathlib import Path
from zipfile import ZipFile

from support.wheels import make_wheel

_MAIN = """import sys

sys.dont_write_bytecode = False
from pip._internal.cli.main import main

sys.exit(main())
"""


def make_thin_pip(folder):
    """Returns the wheel's path, or None if this Python has no pip wheel of its own."""
    places = [Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), sysconfig.get_config_var("WHEEL_PKG_DIR")]
    bundled = [wheel for place in places if place for wheel in sorted(Path(place).glob("pip-*.whl"))]
    if not bundled:
        return None
    with ZipFile(bundled[-1]) as archive:
        archive.extractall(folder)
    version = bundled[-1].name.split("-")[1]
    files = {
        "pip/__init__.py": f"__version__ = {version!r}\n__path__.append({str(folder / 'pip')!r})\n",
        "pip/__main__.py": _MAIN,
    }
    return make_wheel(folder / "thin", "pip", version, files=files)
