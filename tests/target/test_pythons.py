"""Which Pythons a project or a package allows."""

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.model.pythons import allows_python


@pytest.mark.parametrize(
    ("requires", "python", "expected"),
    [
        ("", "3.10", True),
        (">=3.9.2", "3.9", True),
        (">=3.9.2", "3.9.1", False),
        (">3.9", "3.9", True),
        ("==3.10.12", "3.10", True),
        ("==3.10.12", "3.10.11", False),
        ("==3.10.12", "3.11", False),
        (">3.9.2,<3.9.10", "3.9", True),
        ("!=3.9.0,!=3.9.1,<3.9.3", "3.9", True),
        (">3.9.2,<3.9.3", "3.9", False),
        ("!=3.9.*", "3.9", False),
        (">=3.10", "3.9", False),
    ],
)
def test_a_python_without_a_patch_release_stands_for_any(requires, python, expected):
    assert allows_python(SpecifierSet(requires), Version(python)) is expected
