"""A small index with builds for several machines, and a project that uses it."""

from pathlib import Path

import pytest

from gpuresolve.host.detect.system import host_fields
from support.machines import driver_library, machine  # noqa: F401


@pytest.fixture(autouse=True)
def linux_only(machine):  # noqa: F811
    """Every test starts on a machine with no GPU and no scheduler."""
    if (host_fields()["os"], host_fields()["cpu"]) != ("linux", "x86_64"):
        pytest.skip("the look-alike wheels are for linux-x86_64")
    machine.boot()


@pytest.fixture
def world(vendors):
    mac, arm = "py3-none-macosx_11_0_arm64", "py3-none-manylinux_2_28_aarch64"
    for version in ("2.14.1", "2.16.0"):
        vendors.add_torch(version, "cu132", (75, 80, 90, 120))
        vendors.add_torch(version, "cu132", (90, 120), tag=arm)
        vendors.add_torch(version, "cpu", tag=mac)
        vendors.add_torch(f"{version}+cpu", "cpu")
    vendors.add_torch("2.14.1+cu126", "cu126", (70, 75), requires=["nvidia-cudnn-cu12==9.10.2.21"])
    vendors.add("nvidia-cudnn-cu12", "9.10.2.21", tag="py3-none-manylinux_2_28_x86_64")
    for name, version in (("numpy", "2.3.0"), ("matplotlib", "3.10.0"), ("pytest", "9.0.0"), ("tqdm", "4.67.0")):
        vendors.add(name, version)
    return vendors


@pytest.fixture
def project():
    def write(*dependencies, rest=""):
        Path("pyproject.toml").write_text(
            f'[project]\nname = "demo"\nversion = "1"\ndependencies = {list(dependencies)!r}\n{rest}\n'
        )

    return write


@pytest.fixture
def ok(cli):
    """Runs a command that must succeed."""

    def call(*arguments):
        result = cli(*arguments)
        assert result.code == 0, result.err
        return result

    return call


@pytest.fixture
def installed():
    def names(prefix=".venv"):
        infos = Path(prefix).glob("lib/python3*/site-packages/*.dist-info")
        return {info.name.removesuffix(".dist-info") for info in infos if not info.name.startswith("pip-")}

    return names
