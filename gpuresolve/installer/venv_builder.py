"""Makes a virtual environment of the Python that runs it. Any Python 3 can run this file as a script."""

import glob
import os
import sys
import sysconfig
import venv
from types import SimpleNamespace


class _Builder(venv.EnvBuilder):
    def create_configuration(self, context: SimpleNamespace) -> None:
        """Before Python 3.11, a venv that is made from another links to that one, and dies with it."""
        if sys.prefix != sys.base_prefix and context.executable.startswith(os.path.join(sys.prefix, "")):
            context.executable = os.path.realpath(context.executable)
            context.python_dir = os.path.dirname(context.executable)
        super().create_configuration(context)

    def replace_variables(self, text: str, context: SimpleNamespace) -> str:
        """The activation scripts get a placeholder, since the environment is yet to be moved."""
        return super().replace_variables(text.replace("__VENV_DIR__", "__PREFIX__"), context)


def create(folder: str, prompt: str, system_site: str) -> str:
    """Returns the pip wheel that ensurepip would install, or nothing. Debian keeps it outside the standard library."""
    _Builder(symlinks=os.name != "nt", prompt=prompt, system_site_packages=bool(system_site)).create(folder)
    places = [sysconfig.get_path("stdlib") + "/ensurepip/_bundled", sysconfig.get_config_var("WHEEL_PKG_DIR")]
    wheels = [path for place in places if place for path in sorted(glob.glob(glob.escape(place) + "/pip-*.whl"))]
    return wheels[-1] if wheels else ""


if __name__ == "__main__":
    sys.stdout.buffer.write(b"\n" + os.fsencode(create(*sys.argv[1:])))
