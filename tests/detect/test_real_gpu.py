"""On a machine with a working NVIDIA driver, every route agrees with nvidia-smi."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from gpuresolve.commands.session import Session
from gpuresolve.host.nvidia_smi import QUERY
from gpuresolve.host.targets import choose_targets
from gpuresolve.model.settings import Settings

pytestmark = pytest.mark.gpu


def output_of(command):
    return subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout


def put_first(monkeypatch, folder):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}")


@pytest.fixture(scope="module")
def ending():
    _, capability, driver = output_of(QUERY).splitlines()[1].split(", ")
    cuda = re.search(r"CUDA (?:UMD )?Version: (\S+)", output_of("nvidia-smi"))[1]
    return f"-driver+{driver}-cuda+{cuda}-sm+{capability.replace('.', '')}"


def test_nvml(cli, ending):
    report = cli("detect", "--json").json
    assert (report["tag"].endswith(ending), report["gpus"][0]["found_via"], report["problems"]) == (True, "NVML", [])


def test_libcuda(cli, ending, monkeypatch, tmp_path):
    (tmp_path / "libnvidia-ml.so.1").touch()
    put_first(monkeypatch, tmp_path)
    report = cli("detect", "--json").json
    assert (report["tag"].endswith(ending), report["gpus"][0]["found_via"]) == (True, "libcuda")
    assert [problem["code"] for problem in report["problems"]] == ["nvml-fails"]


def test_proc_and_sys(cli, ending):
    report = cli("detect", "--json", "--root", "/").json
    assert (report["tag"].endswith(ending), report["problems"]) == (True, [])
    assert report["gpus"][0]["found_via"].startswith("/proc")


def test_the_toolkits_stub(cli, ending, monkeypatch, tmp_path):
    if not (stub := Path("/usr/local/cuda/lib64/stubs/libcuda.so")).exists():
        pytest.skip("needs a CUDA toolkit")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    put_first(monkeypatch, tmp_path)
    report = cli("detect", "--json").json
    assert (report["tag"].endswith(ending), report["problems"][0]["code"]) == (True, "stub-library")


@pytest.mark.parametrize("command", ["nvidia-smi", "nvidia-smi -q", QUERY])
def test_pasted_output(ending, command):
    Path("pasted.txt").write_text(output_of(command))
    assert str(choose_targets(Session(Settings.load(target="pasted.txt")).detector)[0]).endswith(ending)
