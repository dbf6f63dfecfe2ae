"""Findings on what the loader would do."""

import os
import subprocess

import pytest

from gpuresolve.api import Remedy, Runtime
from support.device_code import fatbin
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


def test_cudnn_without_a_cublaslt_of_its_major(site, doctor, remedies):
    add_cublas(add_cudnn(site, major=12), "11.11.3.6")
    message, _ = doctor().only("missing-library")
    assert "opens libcublasLt.so.12 by name" in message
    assert f"{site.folder}/nvidia/cudnn/lib/libcudnn_graph.so.9" in message
    assert "libcublasLt.so.11 cannot serve" in message
    assert remedies == [Remedy(keep=("nvidia-cudnn-cu12",), add=("cublas==12.*",), runtime=Runtime("cuda", (12,)))]


def test_a_linked_library_stops_the_import_even_if_its_feature_is_optional(site, doctor, remedies):
    add_torch(site, "2.10.0", "12.8", needs=["libnccl.so.2"])
    message, _ = doctor("linux-x86_64").only("missing-library")
    assert "torch 2.10.0 links libnccl.so.2" in message
    assert (remedies[0].keep, remedies[0].add) == (("torch",), ("nccl==2.*",))


def test_a_system_library(site, doctor):
    site.add("nvidia-cudnn-cu12", "9.10.2.21", library("nvidia/cudnn/lib/libcudnn.so.9", needs=["libzabsent.so.1"]))
    message, fix = doctor().only("missing-library")
    assert "this system lacks it" in message and "libzabsent.so.1" in fix


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 200)], ids=["deleted", "truncated"])
def test_a_lost_file_is_reported_once(site, doctor, harm, remedies):
    add_cudnn(add_cublas(add_torch(site, "2.10.0", "12.8", needs=["libcudnn.so.9"])))
    harm(site.folder / "nvidia/cudnn/lib/libcudnn.so.9")
    message, _ = doctor().only("missing-library")
    assert "nvidia-cudnn-cu12 9.10.2.21 has lost files" in message
    assert remedies == [Remedy(reinstall=("nvidia-cudnn-cu12",))]


def add_old_cupy(site):
    return site.add(
        "cupy-cuda12x", "13.6.0", library("cupy_backends/cuda/libs/cublas.abi3.so", needs=["libcublas.so.12"])
    )


def test_a_wheel_that_a_framework_cannot_see_and_the_fix_works(site, doctor, monkeypatch):
    add_old_cupy(add_cublas(site))
    message, fix = doctor().only("missing-library")
    assert "where the loader does not look" in message

    shell = subprocess.run(["sh", "-c", f'{fix}; printf %s "$LD_LIBRARY_PATH"'], capture_output=True, text=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", shell.stdout)
    assert doctor().findings == []


def test_it_is_a_warning_if_another_framework_loads_that_wheel(site, doctor):
    add_torch(add_old_cupy(add_cublas(site)), "2.10.0", "12.8")
    assert "only if torch is imported first" in doctor().only("missing-library", "warning")[0]


def test_an_extension_without_a_rule(site, doctor):
    add_torch(site, "2.11.0", "13.0")
    site.add("flash-attn", "2.8.3", library("flash_attn_2_cuda.abi3.so", needs=["libtorch.so", "libcudart.so.12"]))
    assert "flash-attn 2.8.3 links libcudart.so.12" in doctor().only("missing-library")[0]


def test_a_side_line_of_an_ordinary_package_is_a_warning(site, doctor):
    site.add("arrow", "1.0", library("arrow/lib.abi3.so") | library("arrow/_gpu.abi3.so", needs=["libcudart.so.12"]))
    doctor().only("missing-library", "warning")


@pytest.mark.parametrize("version", ["12.1.3.1", "12.9.1.4"])
def test_cublas_takes_only_its_own_cublaslt(site, doctor, tmp_path, monkeypatch, version):
    add_cublas(add_torch(site, "2.8.0", "12.8", needs=["libcublas.so.12"]))
    intruder = system_library(tmp_path / "cuda", "libcublasLt.so.12", version)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/opt/some where:{intruder.parent}")
    message, fix = doctor().only("shadowed-library")
    assert f"{intruder} ({version}), found through LD_LIBRARY_PATH" in message
    assert "nvidia/cublas/lib/libcublasLt.so.12 (12.8.4.1)" in message and "same release" in message
    assert fix == "export LD_LIBRARY_PATH='/opt/some where'"


def test_rpath_wins_over_the_variable_and_ld_preload_over_both(site, doctor, tmp_path, monkeypatch):
    add_cudnn(add_cublas(add_torch(site, "2.8.0", "12.8", needs=["libcudnn.so.9"])))
    intruder = system_library(tmp_path / "cudnn", "libcudnn.so.9", "9.1.0")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(intruder.parent))
    assert doctor().findings == []
    monkeypatch.setenv("LD_PRELOAD", str(intruder))
    assert doctor().only("shadowed-library")[1] == "unset LD_PRELOAD"


def test_an_older_optional_library_is_a_warning(site, doctor, tmp_path, monkeypatch):
    site.add("nvidia-nccl-cu12", "2.27.5", library("nccl/libnccl.so.2"))
    site.add("user", "1.0", library("user/_c.abi3.so", needs=["libnccl.so.2"], runpath="$ORIGIN/../nccl"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(system_library(tmp_path / "old", "libnccl.so.2", "2.18.1").parent))
    assert "which is newer" in doctor().only("shadowed-library", "warning")[0]


def test_an_nvjitlink_wheel_older_than_its_user(site, doctor, remedies):
    add_cusparse(site, nvjitlink="12.1.105")
    message, _ = doctor().only("mixed-builds")
    assert "needs __nvJitLinkCreate_12_9" in message and remedies[0].replace == ("nvidia-nvjitlink-cu12",)


def test_the_cpu_library_of_a_package_with_variants_counts_only_without_a_gpu(site, doctor, tmp_path, ld_cache):
    add_torch(site, "2.10.0", "12.8")
    files = library("bnb/libbnb_cpu.so", needs=["libcxx.so.6@GLIBCXX_3.4.32"])
    site.add("bitsandbytes", "0.45.3", files | library("bnb/libbnb_cuda118.so") | library("bnb/libbnb_cuda128.so"))
    ld_cache["libcxx.so.6"] = (system_library(tmp_path / "usr", "libcxx.so.6", "6.0.30", defines=["@GLIBCXX_3.4.30"]),)
    assert "needs GLIBCXX_3.4.32" in doctor("linux-x86_64", "--cpu").only("glibc-too-old", "warning")[0]
    assert "GLIBCXX" not in str(doctor().findings)


def test_an_old_libstdcxx(site, doctor, tmp_path, monkeypatch, ld_cache):
    add_torch(site, "2.10.0", "12.8", needs=["libcxx.so.6@GLIBCXX_3.4.30"])
    old = system_library(tmp_path / "old", "libcxx.so.6", "6.0.28", defines=["@GLIBCXX_3.4.28"])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(old.parent))
    assert "needs GLIBCXX_3.4.30" in doctor().only("glibc-too-old")[0]
    ld_cache["libcxx.so.6"] = (system_library(tmp_path / "new", "libcxx.so.6", "6.0.30", defines=["@GLIBCXX_3.4.30"]),)
    assert doctor().only("shadowed-library")[1] == "unset LD_LIBRARY_PATH"


def with_copy(path, copy):
    files = library(path)
    return files | {copy: files[path]}


def test_a_copy_is_a_warning_and_the_fix_works(site, doctor):
    site.add("cutensor-cu12", "2.2.0", with_copy("cutensor/lib/libcutensor.so.2", "cutensor/lib/libcutensor.so.2.2.0"))
    message, fix = doctor().only("duplicate-library", "warning")
    assert "libcutensor.so.2 and" in message and "libcutensor.so.2.2.0 are copies" in message
    subprocess.run(fix, shell=True, check=True)
    assert doctor().findings == []


@pytest.mark.parametrize(
    "second", [{"needs": ["libcutensor.so"]}, {"opens": ["libcutensor.so"], "needs": ["libcutensor.so.2"]}]
)
def test_a_copy_is_an_error_once_both_names_load(site, doctor, second):
    site.add("cutensor-cu12", "2.2.0", with_copy("cutensor/lib/libcutensor.so.2", "cutensor/lib/libcutensor.so"))
    rpath = "$ORIGIN/../cutensor/lib"
    site.add(
        "user",
        "1.0",
        library("user/a.so", needs=["libcutensor.so.2"], rpath=rpath) | library("user/b.so", rpath=rpath, **second),
    )
    assert "It loads twice" in doctor().only("duplicate-library")[0]


def test_files_of_equal_size_are_told_apart_by_their_hashes(site, doctor):
    site.add("cupy-cuda13x", "14.2.0", {"cupy/_version.py": "13"}).add(
        "cupy-cuda12x", "14.2.0", {"cupy/_version.py": "12"}
    )
    assert "cupy-cuda12x 14.2.0 won" in doctor().only("overwritten-files")[0]


def test_the_build_that_suits_the_framework_is_the_one_to_keep(site, doctor, remedies):
    add_cudnn(add_cudnn(add_cublas(add_torch(site, "2.10.0", "12.8", needs=["libcudnn.so.9"]))), "9.19.0.56", 13)
    message, _ = doctor().only("overwritten-files")
    assert "nvidia-cudnn-cu13 9.19.0.56 won" in message
    assert remedies == [Remedy(reinstall=("nvidia-cudnn-cu12",), remove=("nvidia-cudnn-cu13",))]


def test_a_cudnn_of_another_major(site, doctor):
    add_cudnn(add_cublas(add_torch(site, "2.10.0", "12.8", needs=["libcudnn.so.9"])), "9.19.0.56", 13)
    assert "of nvidia-cudnn-cu13 9.19.0.56, for CUDA 13" in doctor().only("mixed-builds")[0]


def test_torchaudio_for_another_major_is_one_finding(site, doctor, remedies):
    add_torch(site, "2.10.0", "12.8")
    add_companion(site, "torchaudio", "2.11.0", "cu130", needs=["libtorch.so", "libcudart.so.13"])
    message, _ = doctor().only("mixed-builds")
    assert "is built for CUDA 13.0, and torch 2.10.0 for CUDA 12.8" in message
    assert remedies == [Remedy(replace=("torchaudio",), keep=("torch",), either=True)]


def test_an_extension_for_another_release(site, doctor, remedies):
    add_companion(add_torch(site, "2.10.0", "12.8"), "torchvision", "0.24.1", "cu128", requires=["torch (==2.9.1)"])
    message, _ = doctor().only("mixed-builds")
    assert "built against torch==2.9.1" in message and remedies[0].replace == ("torchvision",)


def test_a_torchvision_that_pins_no_torch(site, doctor):
    add_companion(add_torch(site, "2.10.0", "12.8"), "torchvision", "0.26.0", "cu128", requires=["torch"])
    assert "built against torch==2.11.*" in doctor().only("mixed-builds")[0]


def test_a_back_end_that_another_package_brings_is_a_warning(site, doctor):
    site.add("kernels-cu12", "1.0", library("kernels/libruntime.so", needs=["libcudart.so.12"]))
    doctor().only("missing-library")
    site.add("server", "1.0", requires=["kernels_cu12>=1"])
    doctor().only("missing-library", "warning")


def test_nvrtc_out_of_reach_of_its_built_ins(site, doctor):
    add_cusparse(add_cudnn(add_cublas(add_jax(site, "0.10.2"))))
    files = library("nvidia/cuda_nvrtc/lib/libnvrtc.so.12", opens=["libnvrtc-builtins.so.12.8"])
    site.add("nvidia-cuda-nvrtc-cu12", "12.8.93", files | library("nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.8"))
    assert "compiled at run time" in doctor().only("missing-library", "warning")[0]


@pytest.mark.parametrize(("version", "severity"), [("9.1.0", "error"), ("9.14.0", "warning")])
def test_another_cudnn_supplies_all_the_parts(site, doctor, tmp_path, monkeypatch, version, severity):
    add_cudnn(add_cublas(site))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(system_library(tmp_path / "sw", "libcudnn_graph.so.9", version).parent))
    assert "The wrong cuDNN loads" in doctor().only("shadowed-library", severity)[0]


def test_two_folders_at_fault_get_one_fix(site, doctor, tmp_path, monkeypatch):
    add_cudnn(add_cublas(add_cusparse(site)))
    system_library(tmp_path / "a", "libnvJitLink.so.12", "12.1.105", defines=["__nvJitLinkCreate_12_1"])
    system_library(tmp_path / "b", "libcublasLt.so.12", "12.1.3.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/a:/kept:{tmp_path}/b")
    assert [finding["fix"] for finding in doctor().findings] == ["export LD_LIBRARY_PATH=/kept"] * 2


def test_a_pin_counts_only_where_its_marker_holds(site, doctor):
    requires = ["torch==2.1.0; python_version ~= 'x'", "torch==2.2.0; platform_machine == 'aarch64'", "torch==2.9.1"]
    add_companion(add_torch(site, "2.10.0", "12.8"), "torchvision", "0.25.0", "cu128", requires=requires)
    assert "built against torch==2.9.1" in doctor("linux-x86_64-driver+580-sm+90").only("mixed-builds")[0]
    assert "built against torch==2.2.0" in str(doctor("linux-aarch64-driver+580-sm+90").findings)


@pytest.mark.parametrize(("version", "lacks"), [("1.27.0", False), ("1.28.0", True)])
def test_onnxruntime_opens_the_cudnn_that_it_no_longer_links(site, doctor, version, lacks):
    provider = library("onnxruntime/capi/libonnxruntime_providers_cuda.so", fatbin=fatbin("90", "", "13.0"))
    site.add("onnxruntime-gpu", version, provider)
    assert ("opens libcudnn.so.9 by name" in doctor().messages("missing-library")) == lacks


def test_numba_cuda_needs_the_nvrtc_of_its_bindings(site, doctor, remedies):
    site.add("numba-cuda", "0.30.4", library("numba_cuda/numba/cuda/cext/_dispatcher.abi3.so"))
    site.add("cuda-bindings", "12.9.0", library("cuda/bindings/nvrtc.abi3.so"))
    assert "numba-cuda 0.30.4 opens libnvrtc.so.12 by name" in doctor().only("missing-library")[0]
    assert remedies == [Remedy(keep=("numba-cuda",))]
    assert doctor("linux-x86_64-glibc+2.28").findings == []
    site.add("nvidia-cuda-nvrtc-cu12", "12.9.86", library("nvidia/cuda_nvrtc/lib/libnvrtc.so.12"))
    assert doctor().findings == []


def test_a_framework_that_must_be_replaced_is_not_said_to_lack_libraries(site, doctor):
    """The repair listed them as left to do, and as beyond any change of packages."""
    add_torch(site, "2.10.0", "13.0", sass=(80, 90), needs=["libcublas.so.13"])
    doctor("driver+580-sm+90").only("missing-library")
    doctor("driver+535-sm+90").only("driver-too-old")
