"""doctor on real wheels and conda packages. TEST_CACHE_DIR names a cache to keep them in between runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuresolve.doctor.startup import simulate
from gpuresolve.host.environment import Environment

pytestmark = pytest.mark.heavy

CUDA_12, CUDA_13 = "driver+575-sm+80", "driver+580-sm+90"
TORCH_12 = ("torch-stack==2.10.0", CUDA_12)


@pytest.fixture
def made(cli, tmp_path, tmp_path_factory, monkeypatch, ld_cache):
    """`made("jax", target)` installs into a new environment. `install` itself fails if doctor finds an error."""
    monkeypatch.setenv(
        "GPURESOLVE_CACHE_DIR", os.environ.get("TEST_CACHE_DIR") or str(tmp_path_factory.getbasetemp() / "cache")
    )

    def make(requirements, target, *flags, name="env"):
        result = cli("install", *requirements.split(), "--prefix", tmp_path / name, "--target", target, *flags)
        assert result.code == 0, result.err
        return tmp_path / name

    return make


def pip(prefix, *arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", "--no-cache-dir", "--python", prefix, *arguments], check=True)


def python(prefix, code):
    return subprocess.run([prefix / "bin/python", "-c", code], capture_output=True, text=True)


def follow(fix):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(fix, shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("requirements", "target", "launched"),
    [
        (*TORCH_12, ["torch"]),
        ("torch-stack", CUDA_13, ["torch"]),
        ("torch==2.10.0 jax", CUDA_12, ["torch", "jax"]),
        ("torch==2.10.0 cupy", CUDA_12, ["torch"]),
        ("torch==2.10.0 tensorflow", CUDA_12, ["torch", "tensorflow"]),
        ("torch==2.10.0 onnxruntime-gpu", CUDA_12, ["torch", "onnxruntime"]),
    ],
)
def test_healthy(made, examine, requirements, target, launched):
    """torch holds the NVIDIA wheels to one set, which saves gigabytes. Each framework is still judged on its own."""
    prefix = made(requirements, target)
    assert examine(prefix, "--target", target).findings == []
    report = examine(prefix, "--run", "--cpu")
    assert (report.findings, [launch["framework"] for launch in report.json["launches"]]) == ([], launched)


def test_a_healthy_conda_prefix(made, examine):
    prefix = made("cupy cudnn", CUDA_12, "--backend", "conda")
    assert examine(prefix, "--target", CUDA_12).findings == []
    assert "cupy" in examine(prefix, "--target", "driver+470-sm+80").messages("driver-too-old")


def test_the_model_has_every_library_that_importing_torch_loads(made, session):
    prefix = made(*TORCH_12)
    maps = python(prefix, "import torch; print(open('/proc/self/maps').read())").stdout
    real = {word for word in maps.split() if "/nvidia/" in word or "/torch/lib/" in word}
    (torch, *_) = simulate(session.inventory(Environment(prefix), [session.detector.host_target()]))
    assert len(real) > 20
    assert real <= {loaded.file.path for loaded in torch.process.loaded.values()}


def test_targets_that_a_stack_does_not_suit(made, examine):
    prefix = made(*TORCH_12)
    assert "torch 2.10.0" in examine(prefix, "--gpu", "P100").messages("arch-unsupported")
    assert "driver 525" in examine(prefix, "--target", "driver+470-sm+80").messages("driver-too-old")
    assert "needs glibc 2.28" in examine(prefix, "--target", f"glibc+2.17-{CUDA_12}").messages("glibc-too-old")


def test_torchaudio_for_cuda_13_beside_torch_for_cuda_12(made, examine):
    prefix = made(*TORCH_12)
    pip(prefix, "install", "--no-deps", "torchaudio==2.11.0")
    assert python(prefix, "import torchaudio").returncode
    follow(examine(prefix, "--target", CUDA_12).only("mixed-builds")[1])
    assert examine(prefix, "--target", CUDA_12).findings == []
    assert python(prefix, "import torch, torchaudio; assert torch.__version__ == '2.10.0+cu128'").returncode == 0


def test_nccl_for_cuda_13_over_nccl_for_cuda_12(made, examine):
    prefix = made(*TORCH_12)
    pip(prefix, "install", "--no-deps", "nvidia-nccl-cu13==2.28.9")
    message, fix = examine(prefix, "--target", CUDA_12).only("overwritten-files")
    assert "nvidia-nccl-cu13 2.28.9 won" in message
    follow(fix)
    assert examine(prefix, "--target", CUDA_12).findings == []


def test_cudnn_without_cublaslt(made, examine):
    prefix = made("cudnn==9.10.2.21 cublas==12.8.4.1 nvrtc==12.8.93", CUDA_12)
    pip(prefix, "uninstall", "-y", "nvidia-cublas-cu12")
    message, fix = examine(prefix, "--target", CUDA_12).only("missing-library")
    assert "opens libcublasLt.so.12 by name" in message
    follow(fix)
    assert examine(prefix, "--target", CUDA_12).findings == []


def test_an_older_nvjitlink_stops_jax_and_not_torch(made, examine, monkeypatch):
    prefix, module = made("torch==2.10.0 jax", CUDA_12), made("nvjitlink==12.1.105", CUDA_12, name="module")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(next(module.rglob("libnvJitLink.so.12")).parent))
    assert "Unable to load cuSPARSE" in python(prefix, "import jax; jax.devices()").stderr
    assert python(prefix, "import torch").returncode == 0
    message, fix = examine(prefix, "--target", CUDA_12).only("shadowed-library")
    assert "(12.1.105)" in message and "(12.8.93)" in message and fix == "unset LD_LIBRARY_PATH"


def test_an_older_cudnn_supplies_the_parts_of_a_newer_one(made, examine, monkeypatch):
    prefix, module = made("torch-stack", CUDA_13), made(*TORCH_12, name="module")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(next(module.rglob("libcudnn.so.9")).parent))
    cudnn = f"ctypes.CDLL({str(next(prefix.rglob('libcudnn.so.9')))!r})"
    real = python(prefix, f"import ctypes; {cudnn}.cudnnCreateRNNDescriptor(ctypes.byref(ctypes.c_void_p()))")
    assert "Cannot load symbol" in real.stdout + real.stderr
    assert "The wrong cuDNN loads" in examine(prefix, "--target", CUDA_13).messages("shadowed-library")


def test_a_link_that_became_a_copy(made, examine):
    prefix = made("cudart==12.8.90", CUDA_12)
    library = next(prefix.rglob("libcudart.so.12"))
    shutil.copy(library, library.with_name("libcudart.so"))
    follow(examine(prefix, "--target", CUDA_12).only("duplicate-library", "warning")[1])
    assert examine(prefix, "--target", CUDA_12).findings == []


def test_jax_without_its_plug_in(made, examine):
    assert "jaxlib" in examine(made("jax", "linux-x86_64", "--cpu"), "--target", CUDA_12).only("cpu-build")[0]


def test_compilers_that_are_older_than_the_gpu(made, examine):
    prefix = made("nvcc==12.1.105 triton==3.6.0", CUDA_12)
    assert "nvidia-cuda-nvcc-cu12 12.1.105" in examine(prefix, "--gpu", "B200").only("toolchain", "warning")[0]
    assert "triton 3.6.0" in examine(prefix, "--target", "sm+107").messages("toolchain")


def test_a_rocm_build_without_rocm_or_code_for_the_gpu(made, examine):
    prefix = made("numpy", CUDA_12)
    pip(prefix, "install", "--no-deps", "cupy-rocm-7-0==14.2.0")
    report = examine(prefix, "--target", "gfx+1031")
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in report.messages("arch-unsupported")
    assert "libamdhip64.so.7" in report.messages("missing-library")
