"""pyproject.toml: dependencies, extras and dependency groups."""

import pytest

from gpuresolve.util.errors import BadInput

PYPROJECT = """
[project]
name = "Demo_App"
dynamic = ["version"]
dependencies = ["alpha>=1"]

[project.optional-dependencies]
Fast_IO = ["beta"]
gpu = ["torch; os_name == 'posix'"]
all = ["demo-app[fast-io,all]", "demo_app[gpu]; python_version >= '3.9'"]

[dependency-groups]
test = ["pytest"]
dev = [{ include-group = "Test" }, "ruff"]
full = ["demo-app[fast_io]"]
loop = [{ include-group = "loop" }]
"""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"files": ["pyproject.toml"]}, ["alpha"]),
        ({"files": ["pyproject.toml"], "groups": ("dev",)}, ["alpha", "pytest", "ruff"]),
        ({"extras": ("fast.io",)}, ["alpha", "beta"]),
        ({"extras": ("fast-io,gpu",)}, ["alpha", "beta", "torch"]),
        ({"extras": ("all",)}, ["alpha", "beta", "torch"]),
        ({"groups": ("dev",)}, ["pytest", "ruff"]),
        ({"groups": ("full",)}, ["alpha", "beta"]),
    ],
)
def test_selection(read, write, options, expected):
    write("pyproject.toml", PYPROJECT)
    assert sorted({one.name for one in read(**options).requirements}) == expected


@pytest.mark.parametrize(
    ("os_name", "python", "wanted"), [("posix", "3.9", True), ("nt", "3.9", False), ("posix", "3.8", False)]
)
def test_markers_carry_through_references_between_extras(read, write, os_name, python, wanted):
    write("pyproject.toml", PYPROJECT)
    parsed = read(extras=("all",), markers={"os_name": os_name, "python_version": python})
    assert ("torch" in [one.name for one in parsed.requirements]) == wanted


def test_a_file_of_groups_alone(read, write):
    parsed = read(files=[write("pyproject.toml", '[dependency-groups]\ndev = ["ruff"]')], groups=("dev",))
    assert [one.name for one in parsed.requirements] == ["ruff"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (PYPROJECT, {"extras": ("gpus",)}, "no extra named gpus; did you mean gpu"),
        (PYPROJECT, {"groups": ("zzz",)}, "no dependency group named zzz; it has test, dev"),
        (PYPROJECT, {"groups": ("loop",)}, "loop includes itself"),
        ("[project]\ndependencies = 'alpha'", {}, "project.dependencies should be a list"),
        ("[project]\ndependencies = ['alpha=1']", {}, r"project\.dependencies: 'alpha=1' is not a requirement"),
        ("[project\n", {}, "not valid TOML.*line 1"),
        ("[tool.ruff]\n", {}, r"no \[project\] table"),
    ],
)
def test_mistakes(read, write, content, options, message):
    with pytest.raises(BadInput, match=f"^pyproject.toml.*{message}"):
        read(files=[write("pyproject.toml", content)], **options)


def test_extras_need_a_project(read):
    with pytest.raises(BadInput, match=r"need a pyproject\.toml"):
        read("alpha", extras=("gpu",))
