"""`env` and `run`."""

import os
import shutil
import subprocess
import sys
import venv

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpuresolve.host.environment import Environment
from gpuresolve.host.local.shells import script
from gpuresolve.util.errors import BadInput
from support import installs
from support.wheels import metadata

READERS = {
    "sh": ["dash", "-c", 'eval "$(cat "$0")"; printenv VALUE'],
    "bash": ["bash", "-c", 'eval "$(cat "$0")"; printenv VALUE'],
    "zsh": ["zsh", "-fc", 'eval "$(cat "$0")"; printenv VALUE'],
    "fish": ["fish", "-Nc", "cat $argv[1] | source; printenv VALUE"],
    "tcsh": ["tcsh", "-fc", 'eval "`cat $1`"; printenv VALUE'],
}


@pytest.mark.parametrize("shell", READERS)
def test_any_value_reaches_the_real_shell_as_text(shell, tmp_path):
    if not shutil.which(READERS[shell][0]):
        pytest.skip(f"needs {READERS[shell][0]}")

    @settings(max_examples=15)
    @given(st.text(" \t'\"\\!$`;&|*?~#(){}[]<>%^aé:", min_size=1, max_size=12))
    @example("a'; touch made; '  $(touch made) `touch made` !! \\")
    def round_trip(value):
        file = installs.write(tmp_path / "script", script({"OTHER": "x", "VALUE": value}, shell))
        done = subprocess.run(
            [*READERS[shell], file], capture_output=True, text=True, env=os.environ | {"LC_ALL": "C.UTF-8"}
        )
        assert (done.stdout, done.stderr) == (f"{value}\n", "")

    round_trip()


def test_csh_refuses_a_line_break():
    with pytest.raises(BadInput, match="PATH has a line break"):
        script({"PATH": "/a\nb"}, "csh")


@pytest.fixture
def env(cli):
    def call(*flags):
        result = cli("env", "--json", *flags)
        assert result.code == 0, result.err
        return result.json["variables"]

    return call


@pytest.fixture
def site(tmp_path):
    """The site-packages of ./.venv, which holds CUDA 12's runtime wheel."""
    venv.create(tmp_path / ".venv", symlinks=True)
    site = Environment(tmp_path / ".venv").site_packages
    info = site / "nvidia_cuda_runtime_cu12-12.4.127.dist-info/METADATA"
    installs.write(info, metadata("nvidia-cuda-runtime-cu12", "12.4.127"))
    installs.library(site / "nvidia/cuda_runtime/lib", "libcudart.so.12", text="from the wheel")
    installs.write(site / "nvidia/cuda_runtime/include/cuda_runtime_api.h", "const char *note(void);")
    return site


def test_arch_lists_cover_all_targets(env):
    assert env("--gpu", "RTX 5090", "--gpu", "V100") == {
        "CUDAARCHS": "70;120",
        "TORCH_CUDA_ARCH_LIST": "7.0;12.0",
    }
    assert env("--target", "gfx+90a", "--target", "gfx+1100") == {
        "PYTORCH_ROCM_ARCH": "gfx90a;gfx1100",
        "GPU_TARGETS": "gfx90a;gfx1100",
        "HCC_AMDGPU_TARGET": "gfx90a,gfx1100",
    }


def test_a_split_layout_gives_all_its_folders(env, tmp_path, monkeypatch):
    sdk = tmp_path / "sdk"
    home, maths = installs.runtime(sdk / "cuda/12.4"), installs.maths(sdk / "math_libs/12.4")
    cudnn = installs.cudnn(tmp_path / "cudnn")
    monkeypatch.setenv("NVHPC_ROOT", str(sdk))
    monkeypatch.setenv("CUDNN_ROOT", f"{installs.cudnn(tmp_path / 'old', cuda='11.8')}:{cudnn}")
    monkeypatch.setenv("CPATH", "/mine")
    found = env("--gpu", "V100")
    assert (found["CUDA_HOME"], found["CUDACXX"]) == (str(home), f"{home}/bin/nvcc")
    assert found["PATH"] == f"{home}/bin:{os.defpath}"
    assert found["CPATH"] == f"{cudnn}/include:{home}/include:{maths}/include:/mine"
    assert found["LIBRARY_PATH"] == found["LD_LIBRARY_PATH"] == f"{cudnn}/lib:{home}/lib64:{maths}/lib64"
    for name, value in found.items():
        monkeypatch.setenv(name, value)
    assert env("--gpu", "V100") == found


def test_the_toolkit_is_one_that_knows_the_gpu(cli, env, tmp_path, monkeypatch):
    new, old = installs.toolkit(tmp_path / "new", "13.0"), installs.toolkit(tmp_path / "old")
    monkeypatch.setenv("CMAKE_PREFIX_PATH", f"{new}:{old}")
    assert env("--gpu", "H100")["CUDA_HOME"] == str(new)
    assert env("--gpu", "H100", "--driver", "550")["CUDA_HOME"] == str(old)
    assert env("--gpu", "V100")["LD_LIBRARY_PATH"] == f"{old}/lib64"
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(new))
    assert "has no compiler that knows sm+70" in cli("env", "--gpu", "V100").err


def test_the_toolkit_has_the_environments_major_and_comes_after_its_wheels(cli, env, site, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(installs.toolkit(tmp_path / "new", "13.0")))
    assert env("--gpu", "H100")["CUDA_HOME"] == f"{site}/nvidia/cuda_runtime"
    assert "no nvcc for CUDA 12 was found" in cli("env", "--gpu", "H100").err
    old = installs.toolkit(tmp_path / "old")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{old}/lib64")
    found = env("--gpu", "H100")
    assert (found["CUDA_HOME"], found["VIRTUAL_ENV"]) == (str(old), f"{tmp_path}/.venv")
    assert found["LD_LIBRARY_PATH"] == f"{site}/nvidia/cuda_runtime/lib:{old}/lib64"


def test_the_framework_decides_between_libraries_of_two_majors(env, site, tmp_path, monkeypatch):
    for name, version in [("torch", "2.11.0+cu130"), ("nvidia_nccl_cu12", "2.27.5")]:
        installs.write(site / f"{name}-{version}.dist-info/METADATA", metadata(name, version))
    new, old = installs.toolkit(tmp_path / "new", "13.0"), installs.toolkit(tmp_path / "old")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{old}/lib64:{new}/lib64")
    assert env("--gpu", "H100")["CUDA_HOME"] == str(new)


def test_conda_keeps_its_lib_off_the_loaders_path(env, tmp_path):
    prefix = installs.toolkit(tmp_path / "conda", lib="lib")
    (prefix / "conda-meta").mkdir()
    found = env("--prefix", prefix, "--gpu", "H100")
    assert (found["CUDA_HOME"], found["CONDA_PREFIX"], found["LIBRARY_PATH"]) == (*[str(prefix)] * 2, f"{prefix}/lib")
    assert "LD_LIBRARY_PATH" not in found


def test_the_rocblas_that_covers_the_gpu_comes_first(env, tmp_path, monkeypatch):
    rocm = installs.rocm(tmp_path / "rocm", gfx=("90a",))
    family = installs.rocblas(tmp_path / "gfx11/lib", ["1100"])
    monkeypatch.setenv("ROCM_PATH", str(rocm))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(family.parent))
    assert env("--target", "gfx+90a")["LD_LIBRARY_PATH"] == f"{rocm}/lib"
    found = env("--target", "gfx+1100")
    assert (found["HIP_PATH"], found["LD_LIBRARY_PATH"]) == (str(rocm), f"{family}:{rocm}/lib")


def run(*command):
    line = [sys.executable, "-m", "gpuresolve", "run", "--gpu", "V100", "--", *command]
    return subprocess.run(line, capture_output=True, text=True)


def test_run_builds_against_a_wheel_and_starts_the_result(site, tmp_path):
    source = "#include <cuda_runtime_api.h>\n#include <stdio.h>\nint main(void) { puts(note()); return 7; }"
    installs.write(tmp_path / "a.c", source)
    done = run("sh", "-c", "gcc a.c -lcudart && command -v python && ./a.out")
    assert (done.returncode, done.stdout) == (7, f"{tmp_path}/.venv/bin/python\nfrom the wheel\n"), done.stderr


def test_run_with_no_cache_still_links_and_leaves_nothing_behind(site, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setenv("GPURESOLVE_NO_CACHE", "1")
    installs.write(tmp_path / "a.c", "int main(void) { return 0; }")
    done = run("gcc", "a.c", "-lcudart")
    assert done.returncode == 0, done.stderr
    assert not list((tmp_path / "scratch").iterdir())


def test_what_cannot_be_run_or_found_is_named(cli):
    done = run("no-such-program", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot run 'no-such-program': No such file or directory" in done.stderr
    missing = cli("env", "--prefix", "nowhere")
    assert (missing.code, missing.out) == (2, "")
    assert "nowhere holds no environment" in missing.err
