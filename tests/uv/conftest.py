import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def without_uv_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def write():
    def call(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        return Path(name)

    return call


@pytest.fixture
def project(write):
    """Writes a pyproject.toml with these dependencies, and more tables after them."""

    def call(dependencies, tables="", *, folder=".", name="app"):
        head = f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {list(dependencies)!r}\n'
        return write(f"{folder}/pyproject.toml", head + tables)

    return call


@pytest.fixture
def resolve(cli):
    """The versions in a plan for a V100."""

    def call(*arguments):
        result = cli("resolve", *arguments, "--gpu", "V100", "--driver", "580", "--json")
        assert result.code == 0, result.err
        return {package["name"]: package["version"] for package in result.json["packages"]}

    return call


@pytest.fixture
def torch_site(vendors):
    """Only a vendor's folder has a torch for a V100. Like PyTorch's, it also has an old copy of a common package."""
    vendors.html = True
    vendors.add_torch("2.90.0", "cu130", [90], requires=["alpha"])
    vendors.add_torch("2.90.0+cu126", "cu126", [70, 90], requires=["alpha"])
    vendors.add_torch("2.90.0+cu128", "cu128", [90], requires=["alpha"])
    vendors.add_torch("2.90.0+cpu", "cpu", requires=["alpha"])
    vendors.add("alpha", "1", folder="whl/cu126")
    vendors.add("alpha", "2")
    return vendors


@pytest.fixture
def uv():
    program = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent) or pytest.skip("needs uv")

    def call(*arguments):
        options = ["--python", sys.executable, "--no-python-downloads"]
        result = subprocess.run([program, *arguments, *options], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    return call
