"""Conda packages that the variant index lacks are scanned before they are linked."""

from pathlib import Path
from random import Random

import pytest

from support.conda import Channel
from support.device_code import cuda_library

V100 = ("--gpu", "V100", "--driver", "535")


@pytest.fixture
def unmeasured(tmp_path, monkeypatch):
    channel = Channel(tmp_path / "channel")
    for release in ("12.2", "12.9"):
        channel.add("cuda-version", release, subdir="noarch", constrains=["__cuda >=12"])
        channel.add("cuda-nvrtc", f"{release}.1", depends=[f"cuda-version {release}.*"])

    def add(name, version, sass, release="12.9"):
        # Smaller packages are taken to hold no code.
        files = {f"lib/lib{name}.so": cuda_library(sass, toolkit=release), "share/data": Random(0).randbytes(1 << 17)}
        channel.add(name, version, f"cuda{release.replace('.', '')}_0", [f"cuda-version >={release},<13"], files=files)

    add("search", "1.0", "70 80", "12.2")
    add("search", "2.0", "80 90")
    add("newonly", "1.0", "80 90")
    add("mixed", "2.0", "80 90")
    channel.add("mixed", "1.0", "cpu_0")
    add("libxgboost", "3.0", "80 90")
    channel.add("cudatoolkit", "10.2.89")
    channel.add("pytorch", "1.10.0", "cuda102_0", ["cudatoolkit 10.2.*"], files={"data": Random(0).randbytes(1 << 17)})
    channel.add("cudnn", "8.1.0.77", depends=["cudatoolkit 10.2.*"], files={"data": Random(0).randbytes(1 << 17)})
    channel.add("openmm", "8.2", depends=["cuda-version >=12,<13", "cuda-nvrtc"])
    monkeypatch.setenv("GPURESOLVE_CHANNEL", channel.publish().folder.as_uri())


def installed(name):
    return [file.stem for file in Path("env/conda-meta").glob(f"{name}-*.json")]


def test_a_framework_for_a_cuda_major_that_was_never_measured_is_unchecked(unmeasured, solve):
    plan = solve("pytorch", "cudatoolkit=10.2", "--gpu", "A100", "--driver", "550")
    assert [package["basis"] for package in plan["packages"] if package["name"] == "pytorch"] == ["unchecked"]
    assert "pytorch 1.10.0 is unchecked" in plan["err"]


def test_so_is_a_library_and_that_major_is_no_way_out(unmeasured, solve):
    assert "cudnn 8.1.0.77 is unchecked" in solve("cudnn", "--cuda", "10.2", *V100)["err"]
    ways_out = solve("cudnn", "--gpu", "H100", "--driver", "550", code=1)["ways_out"]
    assert "use CUDA 10" not in [way["summary"] for way in ways_out]


def test_a_build_that_cannot_run_gives_way_to_one_that_can(unmeasured, install):
    result = install("search", *V100, "--json")
    assert installed("search") == ["search-1.0-cuda122_0"]
    assert [package["basis"] for package in result.json["packages"] if package["name"] == "search"] == ["measured"]
    assert any("search 2.0" in note and "sm" in note for note in result.json["notes"])
    assert "unchecked" not in install("search", *V100).err


def test_with_no_build_that_can_run_nothing_is_installed(unmeasured, install):
    assert "sm+70" in install("newonly", *V100, code=1).err
    assert not installed("*")
    install("newonly", *V100, "--allow", "newonly")


def test_falling_back_on_a_cpu_build_gives_a_warning(unmeasured, install):
    messages = install("mixed", *V100).err
    assert "the CPU build of 1.0 is used" in messages
    assert "asks for a GPU one" not in messages


def test_a_project_that_runs_on_the_cpu_gets_a_warning(unmeasured, install):
    assert "it will run on the CPU only" in install("libxgboost", *V100).err


def test_a_lock_is_refused_by_its_binaries(unmeasured, solve, cli):
    solve("newonly", *V100, "-o", "pylock.toml")
    result = cli("install", "--lock", "pylock.toml", "--prefix", "env", *V100)
    assert (result.code, installed("*")) == (1, [])
    assert "as their binaries show" in result.err


@pytest.mark.parametrize(("driver", "nvrtc"), [("535", "12.2.1"), ("575", "12.9.1")])
def test_a_project_that_hands_the_driver_ptx_gets_no_newer_compiler(unmeasured, solve, driver, nvrtc):
    assert solve("openmm", "--gpu", "A100", "--driver", driver)["builds"]["cuda-nvrtc"].split()[0] == nvrtc


def test_doctor_reaches_the_same_verdict(unmeasured, install, cli):
    install("newonly", "--gpu", "A100", "--driver", "535")
    result = cli("doctor", "--prefix", "env", *V100, "--json")
    assert result.code == 1
    assert any("newonly 1.0" in finding["message"] for finding in result.json["findings"])
