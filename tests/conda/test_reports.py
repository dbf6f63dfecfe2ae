"""Failures that conda users have reported, each with the outcome that they should have had."""

import json
import shlex
from pathlib import Path

import pytest

from support.conda import Channel
from support.machines import add_program

ORIN = "linux-aarch64-glibc+2.35-cuda+12.9-sm+87"


def test_a_jetson_gets_its_own_build_and_never_the_servers(solve):
    assert solve("pytorch", "--target", ORIN)["builds"]["pytorch"] == "2.7.1 cu129"
    refusal = solve("pytorch=2.8", "--target", ORIN, code=1)
    assert refusal["error"] == "pytorch =2.8 unsupported on sm+87"
    assert solve("pytorch", "--target", ORIN.replace("87", "90"))["builds"]["pytorch"] == "2.8.0 cu129"
    assert solve("pytorch=2.7", "--target", ORIN.replace("87", "90"), code=1)["error"].endswith("on sm+90")


def test_a_login_node_asks_for_a_target_and_then_packs_for_it(machine, monkeypatch, solve, cli, channel):
    add_program(monkeypatch, "sbatch", "")
    machine.boot()
    request = ("pytorch", "libtorch=*=cuda12*")
    assert "--target" in cli("resolve", "--backend", "conda", *request).err
    assert cli("prefetch", "--backend", "conda", *request, "--target", "driver+535-sm+80", "-o", "bundle").code == 0
    channel.server.clear_log()
    installed = cli("install", "--from", "bundle", "--prefix", "env", "--cache-dir", "empty")
    assert installed.code == 0, installed.err
    assert Path("env/share/libtorch/build.txt").read_text() == "2.8.0 cuda121_mkl_0"
    assert not channel.server.log


def test_an_image_build_never_takes_the_cpu_build_unasked(machine, monkeypatch, solve, cli):
    monkeypatch.setenv("NVIDIA_REQUIRE_CUDA", "cuda>=12.1")
    machine.boot()
    undeclared = cli("resolve", "--backend", "conda", "python", "pytorch")
    assert undeclared.code and "--target" in undeclared.err
    plan = solve("python", "pytorch", "--target", "driver+550-sm+80", "-o", "pylock.toml")
    assert plan["builds"]["pytorch"] == "2.8.0 cu121"
    assert cli("install", "--lock", "pylock.toml", "--prefix", "env").code == 0
    assert list(Path("env/conda-meta").glob("pytorch-2.8.0-cuda121_*.json"))
    # The last step of a recipe is `doctor --target`, which a CPU build does not pass.
    assert cli("install", "--backend", "conda", "pytorch", "--cpu", "--prefix", "wrong").code == 0
    verdict = cli("doctor", "--prefix", "wrong", "--target", "driver+550-sm+80", "--json")
    assert verdict.code == 1 and "cpu-build" in [finding["code"] for finding in json.loads(verdict.out)["findings"]]


@pytest.fixture
def old_file(environment_file):
    specs = ("python=3.9", "pytorch=1.9", "cudatoolkit=11.1", "torchvision")
    return environment_file(*specs, channels=("defaults", "conda-forge", "pytorch", "nvidia"))


def test_cudatoolkit_in_an_old_file_gets_the_gpu_builds(solve, old_file):
    plan = solve("-r", old_file, "--gpu", "GTX 1080", "--driver", "470", "--glibc", "2.17")
    assert (plan["builds"]["pytorch"], plan["builds"]["torchvision"]) == ("1.9.1 cu111", "0.10.1 cu111")
    assert any(warning.startswith("the pytorch channel is no longer updated") for warning in plan["warnings"])


def test_an_old_file_on_a_gpu_that_it_predates_is_explained(solve, cli, old_file, environment_file):
    refusal = solve("-r", old_file, "--gpu", "H100", "--driver", "580", code=1)
    assert refusal["error"] == "pytorch =1.9 unsupported on sm+90"
    assert "the pytorch channel is no longer updated" in refusal["err"]
    refusal = solve("-r", environment_file("pytorch", "cudatoolkit=11.1"), "--gpu", "H100", "--driver", "580", code=1)
    assert refusal["reasons"][-1]["message"] == "cudatoolkit=11.1 asks for CUDA 11.1."
    assert refusal["ways_out"][0]["summary"] == "use CUDA 13"
    assert cli(*shlex.split(refusal["ways_out"][0]["command"])[1:]).code == 0


def test_a_library_that_only_shares_a_requested_name_is_not_called_a_cpu_build(solve, tmp_path):
    own = Channel(tmp_path / "own")
    own.add("arrow", "1.0")
    own.add("tables", "1.0", depends=["libarrow 1.*"])
    own.add("libarrow", "1.0", "cpu_0")
    own.add("libarrow", "2.0", "cuda129_0", ["cuda-version >=12.9,<13"])
    flags = "--target", "driver+580-sm+90", "--channel", str(own.publish().folder)
    assert solve("arrow", "tables", *flags)["warnings"] == []
