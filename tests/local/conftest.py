"""Hides the libraries and modules of the machine that runs the tests."""

import os
import sys

import pytest

from gpuresolve.host.local.places import FolderSearch
from gpuresolve.rules.local import LAYOUTS, TOOLKITS

_SEARCH_PATHS = (
    *("LD_LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "SPACK_ROOT"),
    *("CMAKE_PREFIX_PATH", "CMAKE_INCLUDE_PATH", "CMAKE_LIBRARY_PATH", "LMOD_CMD", "MODULES_CMD", "LOADEDMODULES"),
)


@pytest.fixture(autouse=True)
def bare_machine(request, rules, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("local installs are found on Linux only")
    if request.node.get_closest_marker("gpu"):
        return
    named = [variable for rule in (*rules[LAYOUTS].values(), *rules[TOOLKITS].values()) for variable in rule.variables]
    for variable in (*named, *_SEARCH_PATHS):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", os.defpath)
    of_system = FolderSearch._of_system
    monkeypatch.setattr(
        FolderSearch, "_of_system", lambda self: of_system(self) if self._loader.root.name else iter(())
    )
