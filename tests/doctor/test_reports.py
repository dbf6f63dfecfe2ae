"""Failures that people have reported in public, rebuilt in small."""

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
    write_files,
)


def test_tritons_assembler_is_older_than_a_gb10(site, doctor, monkeypatch, remedies):
    add_torch(site, "2.11.0", "13.0", sass=(80, 90, 120))
    site.add("triton", "3.5.0", {"triton/backends/nvidia/bin/ptxas": "Cuda compilation tools, release 12.8, V12.8.93"})
    message, _ = doctor("driver+580-sm+121").only("toolchain", "warning")
    assert "triton 3.5.0" in message and "sm+121" in message
    assert "Only torch.compile and Triton kernels" in message and "TRITON_PTXAS_PATH" in message
    assert remedies == [Remedy(replace=("triton",))]

    monkeypatch.setenv("TRITON_PTXAS_PATH", "/opt/cuda-13/bin/ptxas")
    assert doctor("driver+580-sm+121").findings == []


def test_numba_after_the_toolkit_overtook_the_driver(site, doctor, tmp_path, monkeypatch):
    site.add("numba", "0.57.0")
    system_library(tmp_path / "cuda/lib64", "libcudart.so.12", "12.1.105")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    doctor("driver+525-sm+86").only("driver-too-old", "warning")

    site.add("cuda-python", "12.1.0")
    message, _ = doctor("driver+525-sm+86").only("driver-too-old")
    assert "needs driver 530 or newer" in message and str(tmp_path / "cuda") in message
    assert "does not extend to PTX" in message and "no newer than CUDA 12.0" in message
    assert doctor("driver+530-sm+86").findings == []


def test_openmm_beside_an_nvrtc_that_is_newer_than_the_driver(site, doctor, remedies):
    site.add("nvidia-cuda-nvrtc-cu12", "12.9.86", library("nvidia/cuda_nvrtc/lib/libnvrtc.so.12"))
    assert doctor("driver+535-sm+80").findings == []

    site.add("openmm-cuda-12", "8.3.0", {"openmm_cuda/__init__.py": ""}, requires=["nvidia-cuda-nvrtc-cu12"])
    message, _ = doctor("driver+535-sm+80").only("driver-too-old")
    assert "openmm-cuda-12 8.3.0 hands the driver PTX from nvidia-cuda-nvrtc-cu12 12.9.86" in message
    assert message.endswith("no newer than CUDA 12.2, or a newer driver.")
    assert remedies == [Remedy(replace=("nvidia-cuda-nvrtc-cu12",), keep=("openmm-cuda-12",))]
    assert doctor("driver+575-sm+80").findings == []


def test_torchs_cudnn_replaced_the_one_that_jax_asked_for(site, doctor, remedies):
    add_cudnn(add_jax(site, "0.10.1", major=13), "9.19.0.56", 13)
    add_cudnn(add_cublas(add_torch(site, "2.10.0", "12.8", needs=["libcudnn.so.9"])), "9.10.2.21", 12)
    finding = doctor().findings[0]
    assert (finding["code"], finding["severity"]) == ("overwritten-files", "error")
    assert "nvidia-cudnn-cu12 9.10.2.21 won" in finding["message"] and "libcudnn.so.9" in finding["message"]
    assert "nvidia-cudnn-cu13 9.19.0.56 is still listed" in finding["message"]
    assert remedies[0].keep == ("torch", "jax-cuda13-plugin")


def test_jax_blames_cusparse_for_a_modules_nvjitlink(site, doctor, tmp_path, monkeypatch):
    add_cusparse(add_cudnn(add_cublas(add_jax(site, "0.6.1"))))
    assert doctor().findings == []
    folder = tmp_path / "sw/cuda/12.1/lib64"
    system_library(folder, "libnvJitLink.so.12", "12.1.105", defines=["__nvJitLinkCreate_12_1"])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("LOADEDMODULES", "gcc/12:cuda/12.1")

    message, fix = doctor().only("shadowed-library")
    assert message.startswith("The wrong nvJitLink loads")
    assert f"{folder}/libnvJitLink.so.12 (12.1.105), found through LD_LIBRARY_PATH" in message
    assert "(12.9.86)" in message and "lacks __nvJitLinkCreate_12_9" in message
    assert fix == "module unload cuda/12.1"


def test_an_engine_that_the_wheel_lacks_comes_from_the_systems_cudnn(site, doctor, ld_cache, tmp_path, remedies):
    add_torch(site, "2.12.1", "13.0", needs=["libcudnn.so.9"], requires=["nvidia-cudnn-cu13==9.20.0.48"])
    add_cudnn(site, "9.20.0.48", 13, also_opens=["libcudnn_engines_tensor_ir.so"])
    site.add("nvidia-cublas", "13.1.0.3", library("nvidia/cublas/lib/libcublasLt.so.13"))
    assert doctor().findings == []
    engine = system_library(tmp_path / "usr/lib", "libcudnn_engines_tensor_ir.so.9", "9.23.2")
    ld_cache[engine.name] = (engine,)

    message, _ = doctor().only("shadowed-library")
    assert f"{engine} (9.23.2), found through ld.so.cache" in message
    assert "Remove that other copy" in message and "torch 2.12.1 pins ==9.20.0.48" in message
    assert remedies == [Remedy(replace=("nvidia-cudnn-cu13",), add=("nvidia-cudnn-cu13>=9.21",))]


def test_a_cpu_torchvision_beside_a_cuda_torch(site, doctor, remedies):
    add_companion(add_torch(site, "2.2.1+cu121", "12.1", sass=(80, 86)), "torchvision", "0.17.1", "cpu")
    message, _ = doctor("driver+535-sm+86").only("mixed-builds")
    assert "is built for the CPU only, and torch 2.2.1+cu121 for CUDA 12.1" in message
    assert remedies == [Remedy(replace=("torchvision",), keep=("torch",), either=True)]


def test_binaries_that_need_a_newer_glibc_than_their_wheels_tag(site, doctor):
    add_torch(site, "2.11.0+cu129", "12.9", sass=(80, 86))
    site.add("vllm", "0.20.0+cu129", library("vllm/_C.abi3.so", needs=["libtorch.so", "libc.so.6@GLIBC_2.34"]))
    message, fix = doctor("glibc+2.31-driver+575-sm+86").only("glibc-too-old")
    assert f"vllm 0.20.0+cu129 ({site.folder}/vllm/_C.abi3.so) needs glibc 2.34; the target has 2.31" in message
    assert fix.startswith("gpuresolve container ") and " vllm==0.20.0+cu129 --target driver+575-cuda+12.9-sm+86" in fix
    assert doctor("glibc+2.34-driver+575-sm+86").findings == []


def test_rocblas_has_kernels_for_the_neighbour_of_a_gfx1031(site, doctor, monkeypatch, remedies):
    files = {f"lib/rocblas/library/TensileLibrary_lazy_{gfx}.dat": "" for gfx in ("gfx90a", "gfx1030")}
    files |= library("lib/librocblas.so.5")
    site.add("rocm-sdk-libraries", "7.14.0", {f"_rocm_sdk_libraries/{path}": data for path, data in files.items()})
    message, _ = doctor("gfx+1031").only("arch-unsupported")
    assert "no code for gfx+1031" in message and "files are intact" in message
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0 is unofficial but known to work" in message
    assert remedies[0].add == ("rocblas",)
    assert "HSA_OVERRIDE" not in doctor("gfx+1032").only("arch-unsupported")[0]

    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert doctor("gfx+1031").findings == []


def test_flash_attention_built_with_the_other_string_abi(site, doctor):
    old = "_ZN3c105ErrorC2ENS_14SourceLocationESs"
    new = "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    write_files(add_torch(site, "2.6.0+cu124", "12.4").folder, library("torch/lib/libc10.so", defines=[old]))
    site.add("flash-attn", "2.8.0.post2", library("flash_attn_2_cuda.abi3.so", needs=["libtorch.so"], uses=[new]))
    message, _ = doctor().only("torch-mismatch")
    assert "flash-attn 2.8.0.post2" in message and new in message
    assert "the other C++ string ABI" in message and "Build it again against this torch" in message


def test_a_plug_in_put_pypis_torch_on_a_radeon(site, doctor, remedies):
    add_cublas(add_torch(site, "2.10.0", "12.8"))
    message, _ = doctor("gfx+1031").only("arch-unsupported")
    assert "torch 2.10.0" in message and "built for CUDA 12 only" in message
    assert remedies == [Remedy(replace=("torch",))]


def test_condas_libstdcxx_is_older_than_the_compiler_of_an_extension(site, doctor, ld_cache, tmp_path, remedies):
    old = library("lib/libcxx.so.6", defines=["@GLIBCXX_3.4.29"])
    site.add_conda("libstdcxx-ng", "11.2.0", "h0_0", old)
    ld_cache["libcxx.so.6"] = (system_library(tmp_path / "usr", "libcxx.so.6", "6.0.32", defines=["@GLIBCXX_3.4.32"]),)
    traits = {"needs": ["libcxx.so.6@GLIBCXX_3.4.32"], "rpath": str(site.prefix / "lib"), "fatbin": fatbin("90")}
    site.add("ktransformers", "0.2.1", library("KTransformersOps.abi3.so", **traits))
    message, _ = doctor().only("shadowed-library")
    assert f"{site.prefix}/lib/libcxx.so.6" in message and "lacks GLIBCXX_3.4.32" in message
    assert remedies == [Remedy(add=("libstdcxx-ng>11.2.0",), conda=True)]


def test_a_jax_plug_in_newer_than_jaxlib(site, doctor, remedies):
    add_cusparse(add_cudnn(add_cublas(add_jax(site, "0.9.2"))))
    (site.folder / "jaxlib-0.9.2.dist-info/METADATA").write_text("Name: jaxlib\nVersion: 0.9.0.1\n")
    message, _ = doctor().only("mixed-builds")
    assert "jax-cuda12-plugin 0.9.2 cannot be used with jaxlib 0.9.0.1" in message
    assert remedies == [Remedy(add=("jax==0.9.0.1",), runtime=Runtime("cuda", (12,)))]
