"""Findings on builds that do not suit the target, and on its driver."""

import pytest

from gpuresolve.api import Remedy
from support.device_code import fatbin
from support.linking import add_cublas, add_cudnn, add_torch, library, system_library


def test_no_code_for_one_of_the_gpus(site, doctor, remedies):
    add_torch(site, "2.10.0", "12.8", sass=(80, 90))
    message, _ = doctor("driver+580-sm+70,90").only("arch-unsupported")
    assert message == f"torch 2.10.0 ({site.folder}/torch) has no code for sm+70 (only sm+80,90)."
    assert remedies == [Remedy(replace=("torch",))]


def test_every_target_counts(site, doctor):
    add_torch(site, "2.11.0", "13.0", sass=(80, 90))
    message, _ = doctor("driver+580-sm+90", "--target", "driver+535-sm+80").only("driver-too-old")
    assert "needs driver 580 or newer for CUDA 13; the target has 535" in message


def test_libraries_that_fail_alike_share_a_finding(site, doctor, remedies):
    add_cudnn(add_cublas(site, "12.8.4.1"))
    message, _ = doctor("driver+470-sm+80").only("driver-too-old")
    assert "nvidia-cublas-cu12" in message and "nvidia-cudnn-cu12" in message
    assert remedies == [Remedy(replace=("nvidia-cublas-cu12", "nvidia-cudnn-cu12"))]


def test_a_system_library_that_a_framework_loads(site, doctor, ld_cache, tmp_path):
    add_torch(site, "2.10.0", "12.8", needs=["libcudnn.so.9"])
    ld_cache["libcudnn.so.9"] = (system_library(tmp_path / "lib", "libcudnn.so.9", "9.14.0"),)
    assert "cuDNN 9.14.0" in doctor("driver+580-sm+70").only("arch-unsupported")[0]


def test_an_optional_library_is_a_warning(site, doctor):
    site.add("nvidia-cusparselt-cu12", "0.7.1")
    message, fix = doctor("driver+580-sm+70").only("arch-unsupported", "warning")
    assert "Only 2:4 sparse" in message
    assert ("No release of it supports this GPU" in message, fix) == (True, "")


def test_an_optional_library_with_an_older_release_that_suits(site, doctor):
    site.add("triton", "3.6.0")
    assert " triton " in doctor("driver+580-sm+70").only("arch-unsupported", "warning")[1]


@pytest.mark.parametrize("name", ["cudnn", "nvidia_cudnn_cu12"])
def test_allow_turns_an_error_into_a_warning(site, doctor, name):
    add_cudnn(add_cublas(site), "9.14.0.64")
    doctor("driver+580-sm+70", "--allow", "torch").only("arch-unsupported")
    doctor("driver+580-sm+70", "--allow", name).only("arch-unsupported", "warning")


def test_a_cpu_build(site, doctor):
    add_torch(site, "2.10.0", None)
    assert "built for the CPU only" in doctor().only("cpu-build")[0]


def test_jax_without_its_plug_in(site, doctor):
    site.add("jaxlib", "0.10.2")
    assert " jax " in doctor().only("cpu-build")[1]
    add_torch(site, "2.10.0", "12.8")
    doctor().only("cpu-build", "warning")


def test_a_cpu_build_from_conda_and_pips_replacement_of_it(site, doctor):
    site.add_conda("pytorch", "2.10.0", "cpu_mkl_py311_0")
    assert "pytorch 2.10.0" in doctor().only("cpu-build")[0]
    add_torch(site, "2.10.0", "12.8")
    assert doctor().findings == []


def test_a_cuda_build_on_an_amd_gpu(site, doctor):
    add_cublas(add_torch(site, "2.10.0", "12.8"))
    assert "built for CUDA 12 only" in doctor("gfx+90a").only("arch-unsupported")[0]


def test_rocblas_with_no_tensile_files(site, doctor):
    site.add("rocm-sdk-libraries", "7.14.0", library("_rocm_sdk_libraries/lib/librocblas.so.5"))
    assert "has no Tensile files" in doctor("gfx+90a").only("arch-unsupported")[0]


def test_musl(site, doctor):
    add_torch(site, "2.10.0", "12.8", needs=["libc.so.6@GLIBC_2.17"])
    assert "the target has musl" in doctor("linux-x86_64-musl+1.2-driver+580-sm+90").only("glibc-too-old")[0]


def test_a_stale_compat_library(site, doctor, machine, tmp_path):
    add_torch(site, "2.10.0", "12.8")
    machine.libraries("compat", "535.104.05", ["libcuda"]).driver("580.65.06", 13000, {"NVIDIA H100": 90})
    machine.set(FAKE_CU_INIT=803).boot()
    message, fix = doctor(None).only("driver-broken")
    assert "compat/libcuda.so.535.104.05" in message
    assert fix == f"export LD_LIBRARY_PATH={tmp_path}/machine/lib"
    assert doctor("driver+580-sm+90").findings == []


def test_a_linux_driver_inside_wsl(site, doctor, machine):
    add_torch(site, "2.10.0", "12.8")
    machine.write("/dev/dxg").write("/proc/sys/kernel/osrelease", "6.6.87-microsoft-standard-WSL2")
    machine.libraries("lib", "535.104.05").set(FAKE_CU_INIT=100, FAKE_NVML_INIT=9).boot()
    assert "inside WSL2" in doctor(None).only("driver-broken")[0]


def test_a_broken_driver_is_no_error_for_an_environment_that_does_not_use_it(site, doctor, machine):
    machine.kernel_module("520.56.06", "Tesla V100").libraries("lib", "525.85.12")
    machine.set(FAKE_CU_INIT=803, FAKE_NVML_INIT=18).boot()
    assert "520.56.06" in doctor(None).only("driver-broken", "warning")[0]


def test_another_processor(site, doctor):
    add_torch(site, "2.10.0", "12.8")
    message, fix = doctor("linux-ppc64le-driver+580-sm+90").only("arch-unsupported")
    assert "the target has ppc64le" in message and fix.startswith("gpuresolve prefetch torch ")


def test_a_package_without_a_rule_is_judged_by_all_its_files(site, doctor):
    add_torch(site, "2.10.0", "12.8").add("c10", "1", library("torch/lib/libc10.so", defines=["_ZN3c104keptEv"]))
    files = library("kernels/_C.abi3.so", needs=["libtorch.so"], uses=["_ZN3c104keptEv"], fatbin=fatbin("80"))
    site.add("kernels", "1.0", files | library("kernels/_hopper.abi3.so", needs=["libtorch.so"], fatbin=fatbin("90a")))
    assert doctor("driver+580-sm+80").findings == []
    assert "kernels 1.0" in doctor("driver+580-sm+70").only("arch-unsupported")[0]


def test_a_package_with_modules_for_several_processors(site, doctor):
    module = library("native.so")["native.so"]
    # An ELF header gives the processor at offset 18: 21 is ppc64le, and 183 is aarch64.
    files = {f"fat/_{number}.abi3.so": module[:18] + bytes([number, 0]) + module[20:] for number in (21, 183)}
    site.add("fat", "1.0", files)
    assert doctor("linux-aarch64-glibc+2.35-driver+580-sm+90").findings == []
    message, _ = doctor("linux-x86_64-glibc+2.35-driver+580-sm+90").only("arch-unsupported")
    assert "fat 1.0" in message and "the target has x86_64" in message


def test_a_binding_is_checked_when_nothing_else_is(site, doctor):
    site.add("nvidia-cuda-runtime-cu12", "12.9.79", library("nvidia/cuda_runtime/lib/libcudart.so.12"))
    assert doctor("driver+535-sm+80").findings == []
    assert "nvidia-cuda-runtime-cu12" in doctor("driver+470-sm+80").only("driver-too-old")[0]
    add_cublas(site, "12.8.4.1")
    assert "nvidia-cuda-runtime-cu12" not in doctor("driver+470-sm+80").only("driver-too-old")[0]


@pytest.mark.parametrize("target", ["driver+535-sm+80", "driver+580-sm+70", "gfx+90a"])
def test_a_package_that_is_only_the_number_of_a_runtime_is_no_error(site, doctor, target):
    site.add_conda("cuda-version", "13.0", "h0_0", {})
    assert [finding for finding in doctor(target).findings if finding["severity"] == "error"] == []


def test_a_binding_is_checked_where_no_library_of_its_runtime_is(site, doctor):
    add_cublas(site, "12.8.4.1")
    site.add("cuda-bindings", "13.0.0", library("cuda/bindings/runtime.abi3.so"))
    assert doctor("driver+580-sm+90").findings == []
    assert "cuda-bindings 13.0.0" in doctor("driver+535-sm+90").only("driver-too-old", "warning")[0]
    site.add("nvidia-cublas", "13.1.0.3")
    assert "cuda-bindings" not in doctor("driver+535-sm+90").only("driver-too-old")[0]
