"""A wheel plan's lock replays on its own target, and `doctor` agrees with what was installed."""

import pytest

from support.agreement import check_agreement, check_cases, random_cases

REQUESTS = ["torch", "torch==2.10.0", "torch torchvision", "torch>=2.11", "torchvision"]
ALLOWABLE = ["Torch", "torchvision", "cuDNN", "cusparselt"]
UP_TO_HOPPER, FROM_TURING = ["60", "70", "75", "80", "90"], ["75", "80", "90", "120"]


@pytest.fixture(autouse=True)
def releases(index):
    index.add("nvidia-cudnn-cu12", "9.10.2.21")
    index.add("nvidia-cudnn-cu13", "9.29.0.40")
    index.add("nvidia-cusparselt-cu12", "0.7.1")
    for version, vision, label, sass, requires in (
        ("2.7.1", "0.22.1", "cu126", UP_TO_HOPPER, ["nvidia-cudnn-cu12==9.10.2.21"]),
        ("2.10.0", "0.25.0", "cu128", ["70", *FROM_TURING], ["nvidia-cusparselt-cu12==0.7.1"]),
        ("2.11.0", "0.26.0", "cu130", FROM_TURING, ["nvidia-cudnn-cu13==9.29.0.40"]),
    ):
        index.add_torch(version, label, sass, requires=requires)
        index.add_torch(vision, label, sass, name="torchvision", requires=[f"torch=={version}"])


def test_random_requests(cli):
    check_cases(cli, random_cases(REQUESTS, ALLOWABLE, 16), installs=4)


def test_a_request_that_chooses_the_cpu_for_a_gpu_target(cli, vendors):
    vendors.add_torch("2.7.1+cpu", "cpu")
    assert check_agreement(cli, ["torch==2.7.1+cpu"], "linux-x86_64-glibc+2.28-driver+535-sm+80")["runtime"] == "cpu"
