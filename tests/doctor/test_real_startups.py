"""The `startup` rules against the real wheels, of which only single members are read."""

import ast
import fnmatch
import re
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.rules.doctor import STARTUPS

pytestmark = pytest.mark.live

#: By rule: the distribution, the file with its start-up code, and the functions in it that preload.
CODE = {
    "torch": ("torch", "torch/__init__.py", ("_load_global_deps", "_preload_cuda_deps")),
    "jax": ("jax-cuda12-pjrt", "jax_plugins/xla_cuda12/__init__.py", ("_load_nvidia_libraries",)),
    "onnxruntime-gpu": ("onnxruntime-gpu", "onnxruntime/__init__.py", ("_get_nvidia_dll_paths",)),
}
TORCH_RELEASES = ("2.5.1", "2.6.0", "2.8.0", "2.9.0", "2.10.0", "2.10.0-3", "2.11.0", "2.14.1", "2.15.0", "2.16.0")


def wheel_of(name, version, session):
    """`2.10.0-3` is a version with a build tag."""
    files = (
        file for file in session.indexes().files(name) if re.search(rf"-{re.escape(version)}-(cp|py)", file.filename)
    )
    wheel = next(file for file in files if re.search(r"linux.*x86_64\.whl", file.filename))
    return session.remote_wheels.open(wheel.artifact, download=False)


def steps_of(key, version, rules):
    return [step for step in rules[STARTUPS][key].steps if step.covers(Version(version), Runtime("cuda", (12,)))]


def libraries_in(node):
    """The names in code that runs on every start. What torch does after a failure is `finds_wheels`."""
    if isinstance(node, ast.Constant):
        yield from re.findall(r"^(lib[\w-]+)\.so\.", str(node.value))
    elif not isinstance(node, ast.ExceptHandler):
        for child in ast.iter_child_nodes(node):
            yield from libraries_in(child)


@pytest.mark.parametrize(
    ("key", "version"),
    [
        *(("torch", version) for version in TORCH_RELEASES),
        *(("jax", version) for version in ("0.6.1", "0.6.2", "0.12.1")),
        *(("onnxruntime-gpu", version) for version in ("1.20.2", "1.21.1", "1.32.0")),
    ],
)
def test_preloads_are_those_in_the_source_and_in_its_order(key, version, session, rules, tmp_path):
    name, member, preloaders = CODE[key]
    with wheel_of(name, version, session) as wheel:
        tree = ast.parse(Path(wheel.extract(member, tmp_path)).read_bytes())
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name in preloaders]
    in_source = dict.fromkeys(library for function in functions for library in libraries_in(function))
    steps = steps_of(key, version, rules)
    assert [library for step in steps for library in step.preloads_in(tmp_path)] == list(in_source)


@pytest.mark.parametrize(
    ("key", "name", "version"),
    [
        ("torch", "torch", "2.16.0"),
        ("cupy", "cupy-cuda12x", "13.6.0"),
        ("cupy", "cupy-cuda12x", "14.3.0"),
        ("tensorflow", "tensorflow", "2.22.1"),
        ("onnxruntime-gpu", "onnxruntime-gpu", "1.32.0"),
    ],
)
def test_the_files_that_a_start_loads_are_in_the_wheel(key, name, version, session, rules):
    with wheel_of(name, version, session) as wheel:
        members = wheel.namelist()
    patterns = {pattern for step in steps_of(key, version, rules) for pattern in step.loads}
    assert patterns
    assert {pattern for pattern in patterns if not fnmatch.filter(members, pattern)} <= {"torch/lib/libtorch_hip.so"}
