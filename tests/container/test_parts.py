"""Base images, layers and what an image needs of its host."""

from dataclasses import replace

import pytest

from gpuresolve.commands.container.host_requirements import host_needs
from gpuresolve.commands.container.images import describe
from gpuresolve.commands.container.layers import early_layers
from support.plans import H100, V100, conda, cuda, plan, wheel

LARGE = 400_000_000


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("python:3.12-slim-bookworm", "2.36 None 3.12 None False"),
        ("python:3.9.18-bullseye", "2.31 None 3.9 None False"),
        ("mirror.example/library/python:3.13-slim", "2.36 None 3.13 None False"),
        ("python:3.12-alpine3.20", "None 1.2 3.12 None False"),
        ("ubuntu:22.04", "2.35 None None None True"),
        ("nvidia/cuda:12.4.1-runtime-rockylinux8", "2.28 None None None True"),
        ("rocm/dev-ubuntu-24.04:7.0.2-complete", "2.39 None None rocm+7.0 True"),
        ("rocm/dev-almalinux-8:6.4", "2.28 None None rocm+6.4 True"),
        ("nvidia/cuda:13.3.0-base-ubuntu26.04", "2.43 None None None True"),
        ("centos:stream9", "2.34 None None None True"),
        ("ubi9/ubi-minimal:9.4", "2.34 None None None True"),
        ("amazonlinux:2", "2.26 None None None True"),
        ("amazonlinux:2023", "2.34 None None None True"),
        ("alpine:3.22", "None 1.2 None None True"),
        ("alpine-lab/base:1", "None None None None False"),
        ("team/micropython:3.1", "None None None None False"),
    ],
)
def test_what_an_images_name_tells(rules, name, facts):
    image, bare = describe(name, rules)
    assert f"{image.glibc} {image.musl} {image.python} {image.runtimes.get('rocm')} {bare}" == facts


def names(made, rules):
    return {layer.name: [package.name for package in layer.adds] for layer in early_layers(made, rules)}


def test_libraries_come_before_the_frameworks_built_on_them(rules):
    made = plan(
        wheel("arrow", size=LARGE),
        wheel("torch", "2.7.1", cuda("12.6"), size=2 * LARGE),
        wheel("six"),
        wheel("nvidia-cudnn-cu12", size=LARGE),
        wheel("nvidia-cuda-nvrtc-cu12"),
    )
    assert names(made, rules) == {
        "01-nvidia-cudnn-cu12": ["nvidia-cudnn-cu12"],
        "02-gpu-libraries": ["nvidia-cuda-nvrtc-cu12"],
        "03-torch": ["torch"],
        "04-arrow": ["arrow"],
    }


def test_condas_python_is_there_before_the_first_wheel(rules):
    made = plan(
        wheel("torch", "2.7.1", cuda("12.6"), size=LARGE),
        conda("python", depends=["zlib >=1"]),
        conda("zlib"),
        conda("weights", size=LARGE, noarch="python"),
        conda("libcudnn", size=LARGE),
    )
    assert names(made, rules) == {"01-libcudnn": ["libcudnn"], "02-python": ["python", "zlib"], "03-torch": ["torch"]}


@pytest.mark.parametrize(
    ("build", "on", "ceiling", "driver"),
    [
        (cuda("12.8", 70, 90), (V100, H100), "12.0", "525.60.13"),
        (cuda("13.0", 90), (H100,), "13.0", "580.65.06"),
        (cuda("12.8", 120), ("driver+580-sm+120",), "12.8", "570.26"),
        (replace(cuda("12.6", 70), ptx=("70",)), (H100,), "12.6", "560.28.03"),
    ],
)
def test_the_host_needs_the_oldest_driver_that_runs_the_builds(rules, build, on, ceiling, driver):
    variables, labels = host_needs(plan(wheel("torch", "2.8.0", build), on=on), rules)
    assert (variables["NVIDIA_REQUIRE_CUDA"], labels["gpuresolve.driver"]) == (f"cuda>={ceiling}", f">={driver}")
