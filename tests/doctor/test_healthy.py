"""Environments that work. Any error here is a false alarm."""

import pytest

from support.linking import (
    add_companion,
    add_cublas,
    add_cudnn,
    add_cusparse,
    add_jax,
    add_torch,
    library,
    system_library,
)

NO_GPU = "linux-x86_64-glibc+2.28"


@pytest.fixture
def stack(site):
    add_torch(site, "2.10.0", "12.8", needs=["libcublas.so.12", "libcudnn.so.9", "libcusparse.so.12"])
    add_companion(site, "torchvision", "0.25.0", "cu128", requires=["torch==2.10.0"])
    return add_cusparse(add_cudnn(add_cublas(site)))


@pytest.mark.parametrize("target", ["driver+580-sm+90", "driver+535-sm+70", NO_GPU, None])
def test_a_cuda_stack_with_no_driver_libraries_in_sight(stack, doctor, machine, target):
    machine.boot()
    assert doctor(target).findings == []


def test_two_frameworks_on_one_set_of_libraries(stack, doctor):
    add_jax(stack, "0.10.2")
    assert doctor().findings == []


def test_a_cpu_build_without_a_gpu_or_on_purpose(site, doctor):
    add_companion(add_torch(site, "2.10.0", None), "torchvision", "0.25.0", "cpu")
    assert doctor(NO_GPU).findings == []
    assert doctor("driver+580-sm+90", "--cpu").findings == []


def test_no_gpu_package(site, doctor):
    site.add("plain", "1.0", library("plain/_speed.abi3.so", needs=["libabsent.so.3"]))
    site.add("onnxruntime", "1.26.0", library("onnxruntime/capi/state.abi3.so")).add("numba", "0.60.0")
    site.add("numba-cuda", "0.30.0", {"numba_cuda/__init__.py": ""})
    assert doctor().findings == []


def test_tensorflow_needs_its_libraries_only_where_there_is_a_gpu(site, doctor, remedies):
    files = library("tensorflow/libtensorflow_framework.so.2")
    site.add("tensorflow", "2.18.0", files | {"tensorflow/python/platform/build_info.py": "{'cuda_version': '12.5'}"})
    assert doctor(NO_GPU).findings == []
    message, _ = doctor().only("missing-library")
    assert "libcudart.so.12" in message and "libcudnn.so.9" in message
    assert remedies[0].keep == ("tensorflow",) and "cublas==12.*" in remedies[0].add


def test_a_module_that_the_framework_gets_ahead_of(stack, site, doctor, tmp_path, monkeypatch):
    """torch 2.10 loads its wheels' libraries by their paths, but cuBLASLt only since its wheels were rebuilt."""
    system_library(tmp_path / "cuda", "libnvJitLink.so.12", "12.1.105", defines=["__nvJitLinkCreate_12_1"])
    system_library(tmp_path / "cuda", "libcublasLt.so.12", "12.1.3.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"))
    assert "The wrong cuBLAS loads" in doctor().only("shadowed-library")[0]
    (site.folder / "torch/__init__.py").write_text('cuda_libs = [("cublas", "libcublasLt.so.*[0-9]")]')
    doctor().only("damaged-files", "warning")


@pytest.mark.parametrize("version", ["12.9.86", "12.10.1"])
def test_a_module_that_is_not_older(site, doctor, tmp_path, monkeypatch, version):
    add_cusparse(site)
    system_library(tmp_path / "cuda", "libnvJitLink.so.12", version, defines=["__nvJitLinkCreate_12_9"])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"))
    assert doctor().findings == []


def test_libraries_that_only_the_system_has(site, doctor, ld_cache, tmp_path):
    add_cudnn(site)
    ld_cache["libcublasLt.so.12"] = (system_library(tmp_path / "cuda", "libcublasLt.so.12", "12.8.4.1"),)
    assert doctor().findings == []


def test_plug_ins_and_idle_copies(stack, doctor):
    stack.add(
        "nvidia-cufile-cu12",
        "1.13.1.3",
        library("nvidia/cufile/lib/libcufile.so.0")
        | library("nvidia/cufile/lib/libcufile_rdma.so.1", needs=["libmlx5-absent.so.1"]),
    )
    cupti = library("triton/lib/libcupti.so.12")
    stack.add("triton", "3.6.0", cupti | {"triton/lib/libcupti.so": cupti["triton/lib/libcupti.so.12"]})
    assert doctor().findings == []


def test_a_package_with_a_library_for_each_cuda(stack, doctor):
    files = library("bnb/libbnb_cuda118.so", needs=["libcublas.so.11"])
    stack.add("bitsandbytes", "0.45.0", files | library("bnb/libbnb_cuda128.so", needs=["libcublas.so.12"]))
    assert doctor().findings == []


def test_an_extension_that_takes_any_release_of_the_major(site, doctor):
    add_companion(add_torch(site, "2.15.0", "13.2"), "torchaudio", "2.11.1", "cu130", requires=["torch>=2.11"])
    assert doctor().findings == []


def test_a_conda_prefix(site, doctor):
    site.add_conda("cuda-version", "12.9", "h0_0")
    site.add_conda(
        "libcublas", "12.9.1.4", "h0_0", library("lib/libcublasLt.so.12"), depends=["cuda-version >=12.9,<13"]
    )
    cudnn = library("lib/libcudnn.so.9", opens=["libcublasLt.so.12"], rpath="$ORIGIN")
    site.add_conda("libcudnn", "9.10.2.21", "h0_0", cudnn, depends=["cuda-version >=12,<13"])
    assert doctor().findings == []

    (site.prefix / "lib/libcublasLt.so.12").unlink()
    assert "libcudnn 9.10.2.21 opens libcublasLt.so.12" in doctor().messages("missing-library")
