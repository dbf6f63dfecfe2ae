"""Code that runs in an environment's own Python must suit the oldest one that environments may have."""

import ast
from pathlib import Path

import pytest

import gpuresolve
from gpuresolve.host.targets import OLDEST_PYTHON


@pytest.mark.parametrize("file", ["doctor/kernels.py", "host/local/rocm_sdk.py", "installer/preload_hook.py"])
def test_its_syntax_is_old_enough(file):
    text = (Path(gpuresolve.__file__).parent / file).read_text()
    assert ast.parse(text, feature_version=OLDEST_PYTHON.release).body


@pytest.mark.parametrize(("python", "version"), [("3.7", "1"), ("3.8", "2")])
def test_an_old_python_gets_the_last_release_for_it(cli, index, python, version):
    for release, needs in (("1", ">=3.7"), ("2", ">=3.8"), ("3", ">=3.9")):
        index.add("a", release, requires_python=needs)
    result = cli("resolve", "a", "--python", python, "--target", "linux-x86_64-glibc+2.28", "--json")
    assert [package["version"] for package in result.json["packages"]] == [version]
