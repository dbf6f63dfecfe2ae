"""Loads the GPU libraries that a package needs, just before that package is first imported.

gpuresolve copies this file into site-packages, where a .pth file starts it. The dynamic loader answers a request for a
soname with an object that is already loaded, so the package then finds its libraries with no LD_LIBRARY_PATH.

It runs in Python 3.7 and later, and imports nothing at start-up that Python has not imported already.
"""

import os
import sys


class PreloadFinder:
    """An entry of `sys.meta_path` that finds nothing, and so leaves every import to the other finders."""

    def __init__(self, modules: str) -> None:
        self._waiting = set(modules.split())

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._waiting:
            preload(name)
            self._waiting.discard(name)

    def invalidate_caches(self) -> None:
        pass


def install(modules: str) -> None:
    """`modules` are the names to watch for, with spaces between them."""
    # Python reads the .pth files of a virtual environment twice.
    if not any(isinstance(finder, PreloadFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, PreloadFinder(modules))


def preload(module: str) -> None:
    """Never raises: a package may work without a library, and says so itself if it cannot."""
    site = os.path.dirname(__file__)
    try:
        import json

        with open(os.path.splitext(__file__)[0] + ".json", encoding="utf-8") as stream:
            entries = json.load(stream)["distributions"]
        # pip may have removed a distribution since, and another may have taken over its modules.
        installed = {name.partition("-")[0].lower() for name in os.listdir(site) if name.endswith(".dist-info")}
        for entry in entries:
            if module in entry["modules"] and entry["info"].partition("-")[0].lower() in installed:
                for library in entry.get("libraries", ()):
                    _load(os.path.normpath(os.path.join(site, library)))
    except (ImportError, OSError, ValueError, KeyError, TypeError) as error:
        _report(error)


def _load(path: str) -> None:
    import ctypes

    try:
        ctypes.CDLL(path)
    except OSError as error:
        _report(error)


def _report(error: Exception) -> None:
    if sys.flags.verbose:
        sys.stderr.write(f"# gpuresolve could not preload: {error}\n")
