"""The Python releases that a refusal may suggest in place of the target's."""

from packaging.version import Version

from gpuresolve.rules.loader import Section
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class PythonRelease:
    version: Version


PYTHONS = Section("python", PythonRelease)
