"""A conda plan's lock replays on its own target, and `doctor` agrees with what was installed."""

import pytest

from support.agreement import check_agreement, check_cases, random_cases
from support.conda import Channel

REQUESTS = ["torch", "torch-stack", "cupy cudnn", "cutensor python", "jax", "torch nccl", "numba cuda-nvvm-impl"]
ALLOWABLE = ["torch", "pytorch", "cuTENSOR", "cudnn", "nccl", "jax", "cuda"]
OLD_DRIVER = "linux-x86_64-glibc+2.28-driver+535-sm+80"


def test_random_requests(cli):
    check_cases(cli, random_cases([f"{request} --backend conda" for request in REQUESTS], ALLOWABLE, 16), installs=4)


def test_a_request_that_chooses_the_cpu_for_a_gpu_target(cli):
    assert check_agreement(cli, ["pytorch", "cpuonly", "--backend", "conda"], OLD_DRIVER, "env")["runtime"] == "cpu"


def test_a_conda_lock_brings_its_own_python_whatever_the_tag_says(cli):
    assert cli("resolve", "python=3.9", "--backend", "conda", "--target", OLD_DRIVER, "-o", "pylock.toml").code == 0
    for command in (["doctor"], ["install", "--dry-run"]):
        on_lock = [*command, "--lock", "pylock.toml", "--target"]
        assert cli(*on_lock, f"{OLD_DRIVER}-python+3.12").code == 0
        assert cli(*on_lock, OLD_DRIVER, "--python", "3.12").code == 1


def test_an_allowed_old_driver(cli):
    plan = check_agreement(cli, ["torch", "--allow", "torch", "--backend", "conda"], OLD_DRIVER, "env")
    assert any(warning.startswith("pytorch 2.10.0 needs driver 580") for warning in plan["warnings"])


@pytest.fixture
def with_new_compiler(tmp_path, channel):
    """Flags for a channel whose `kernels` needs a compiler that is newer than `OLD_DRIVER`."""
    own = Channel(tmp_path / "own")
    own.add("kernels", "1.0", depends=["cuda-nvvm-impl >=12.9"])
    own.publish()
    return ["--backend", "conda", "--channel", "./own", "--channel", channel.url]


def test_a_compiler_newer_than_the_driver_is_rejected_unless_it_is_allowed(cli, with_new_compiler):
    assert check_agreement(cli, ["numba", "kernels", *with_new_compiler], OLD_DRIVER) is None
    allowed = ["numba", "kernels", "--allow", "nvvm", *with_new_compiler]
    warnings = check_agreement(cli, allowed, OLD_DRIVER, "env")["warnings"]
    assert any("for the PTX that it writes" in warning for warning in warnings)
    requested = ["numba", "cuda-nvvm-impl=12.9", *with_new_compiler]
    assert check_agreement(cli, requested, OLD_DRIVER) is None
    assert check_agreement(cli, [*requested, "--allow", "nvvm"], OLD_DRIVER)["warnings"]
