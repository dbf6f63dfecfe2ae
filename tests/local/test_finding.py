"""Every layout in which toolkits and libraries are installed."""

import json
import os
import platform
import shutil
import subprocess

import pytest

from gpuresolve.binary.loader_path import LoaderPath
from gpuresolve.host.local import coverage
from support import installs

MULTIARCH = f"{platform.machine()}-linux-gnu"
TARGET = {"aarch64": "sbsa-linux"}.get(platform.machine(), f"{platform.machine()}-linux")


@pytest.fixture
def found(session):
    """`found("cudnn")` lists the version and runtime of each."""

    def call(name, root=None):
        return [
            (one.version, str(one.build.runtime)) for one in session.library_finder().find(root) if one.name == name
        ]

    return call


def the(name, session, root=None):
    (library,) = (library for library in session.library_finder().find(root) if library.name == name)
    return library


def test_a_bare_machine_has_none(session):
    assert session.library_finder().find() == ()


@pytest.mark.parametrize(
    ("variable", "suffix"),
    [
        ("CUDNN_ROOT", ""),
        ("CUDNN_PATH", "/lib"),
        ("EBROOTCUDNN", "/"),
        ("CUDA_HOME", ""),
        ("CONDA_PREFIX", ""),
        ("CMAKE_PREFIX_PATH", ":/nowhere"),
        ("LD_LIBRARY_PATH", "/lib:/nowhere"),
        ("LIBRARY_PATH", "/lib"),
    ],
)
def test_a_variable_leads_to_a_library(variable, suffix, tmp_path, session, monkeypatch):
    prefix = installs.cudnn(tmp_path / "my cuDNN [9]")
    monkeypatch.setenv(variable, f"{prefix}{suffix}")
    library = the("cudnn", session)
    assert (library.version, library.soname, library.found_via) == ("9.10.2", "libcudnn.so.9", variable)
    assert (library.path, library.include) == (f"{prefix}/lib/libcudnn.so.9", f"{prefix}/include")
    assert (str(library.build.runtime), library.build.sass) == ("cuda+12.4", ("70", "80", "90"))
    assert f"{prefix}/lib/libcudnn_ops.so.9" in library.files


def test_the_compiler_on_the_path_leads_to_its_toolkit(tmp_path, session, monkeypatch):
    prefix = installs.toolkit(tmp_path / "toolkit")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").symlink_to(prefix / "bin/nvcc")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert the("cuda", session).path == str(prefix)


def test_usual_prefixes_give_the_default_and_then_the_newest(tmp_path, session, found):
    for release in ("12.9", "12.10", "12.4"):
        installs.toolkit(tmp_path / f"usr/local/cuda-{release}", release, lib=f"targets/{TARGET}/lib")
    (tmp_path / "usr/local/cuda").symlink_to("cuda-12.4")
    assert [version for version, _ in found("cuda", tmp_path)] == ["12.4", "12.10", "12.9"]
    assert session.library_finder().find(tmp_path)[0].path == "/usr/local/cuda-12.4"


def test_parts_without_a_version_in_their_name_take_the_manifests(tmp_path, monkeypatch, found):
    prefix = installs.toolkit(tmp_path / "cuda")
    installs.library(prefix / "extras/CUPTI/lib64", "libcupti.so.12", "2024.1.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(prefix / "lib64"))
    assert found("cupti") == [("12.4", "cuda+12.4")]
    manifest = {"cuda": {"version": "12.4.1"}, "cuda_cupti": {"version": "12.4.127"}}
    installs.write(prefix / "version.json", json.dumps(manifest))
    assert found("cupti") == [("12.4.127", "cuda+12.4")]
    assert found("cuda") == [("12.4.1", "cuda+12.4")]


@pytest.mark.parametrize("damaged", ["", "[]", '{"cuda": {"version": 12}}', "[" * 100_000, "\0\xff"])
def test_a_damaged_manifest_is_passed_over(damaged, tmp_path, monkeypatch, found):
    installs.write(installs.toolkit(tmp_path / "cuda") / "version.json", damaged)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert found("cuda") == [("12.4", "cuda+12.4")]


def test_distribution_packages_with_two_majors_in_one_folder(tmp_path, session, found):
    folders = {"lib": f"lib/{MULTIARCH}", "include": f"include/{MULTIARCH}"}
    installs.cudnn(tmp_path / "usr", "8.9.7", cuda="11.8", **folders)
    installs.cudnn(tmp_path / "usr", "9.10.2", **folders)
    installs.toolkit(tmp_path / "usr", "11.8", **folders)
    installs.toolkit(tmp_path / "usr", "12.4", **folders)
    installs.library(tmp_path / f"usr/lib/{MULTIARCH}/libcutensor/12", "libcutensor.so.2", "2.2.0", sass=(70,))
    new, old = (library for library in session.library_finder().find(tmp_path) if library.name == "cudnn")
    assert (new.version, new.include) == ("9.10.2", f"/usr/include/{MULTIARCH}")
    assert (old.version, old.include, str(old.build.runtime)) == ("8.9.7", None, "cuda+11.8")
    assert all(".so.8" in file for file in old.files)
    assert found("cublas", tmp_path) == [("12.4.5.8", "cuda+12.4"), ("11.8.5.8", "cuda+11.8")]
    assert found("cutensor", tmp_path) == [("2.2.0", "cuda+12.4")]


@pytest.mark.parametrize(
    ("variable", "inside"),
    [("NVHPC_ROOT", ""), ("CRAY_CUDATOOLKIT_DIR", "cuda/12.4"), ("LD_LIBRARY_PATH", "math_libs/12.4/lib64")],
)
def test_the_hpc_sdk_keeps_its_parts_apart(variable, inside, tmp_path, monkeypatch, found):
    sdk = tmp_path / "Linux_x86_64/24.5"
    installs.runtime(sdk / "cuda/12.4")
    installs.maths(sdk / "math_libs/12.4")
    installs.library(sdk / "comm_libs/12.4/nccl/lib", "libnccl.so.2", "2.18.5", sass=(80,))
    monkeypatch.setenv(variable, str(sdk / inside))
    assert found("cuda") == [("12.4", "cuda+12.4")]
    assert found("cusparse") == [("12.3.1.170", "cuda+12.4")]
    assert found("nccl") == [("2.18.5", "cuda+12.4")]


def test_condas_two_names_for_a_library_count_once(tmp_path, monkeypatch, found):
    prefix = installs.toolkit(tmp_path / "env", lib=f"targets/{TARGET}/lib", include=f"targets/{TARGET}/include")
    (prefix / "lib").mkdir()
    for file in (prefix / f"targets/{TARGET}/lib").iterdir():
        (prefix / "lib" / file.name).symlink_to(file)
    monkeypatch.setenv("CONDA_PREFIX", str(prefix))
    assert found("cublas") == [("12.4.5.8", "cuda+12.4")]
    assert len(found("cuda")) == 1


@pytest.mark.parametrize("tree", ["linux-zen2", "linux-rocky8-zen2/gcc-12.2.0"])
def test_spacks_packages_need_no_loading(tree, tmp_path, session, monkeypatch):
    installs.cudnn(tmp_path / "spack/opt/spack" / tree / "cudnn-9.10.2.21-12-abcdefg")
    monkeypatch.setenv("SPACK_ROOT", str(tmp_path / "spack"))
    assert the("cudnn", session).found_via == "Spack"


def test_a_loaded_module_is_named(tmp_path, session, monkeypatch):
    monkeypatch.setenv("EBROOTCUDNN", str(installs.cudnn(tmp_path / "software/cuDNN/9.10.2.21-CUDA-12.4.0")))
    monkeypatch.setenv("LOADEDMODULES", "GCC/12.2.0:cuDNN/9.10.2.21-CUDA-12.4.0")
    assert the("cudnn", session).found_via == "module cuDNN/9.10.2.21-CUDA-12.4.0"


@pytest.mark.skipif(not shutil.which("ldconfig", path="/sbin:/usr/sbin"), reason="needs glibc's ldconfig")
def test_the_loaders_cache_is_read(tmp_path, session):
    root = tmp_path / "root"
    installs.cudnn(root / "srv/odd")
    installs.write(root / "etc/ld.so.conf", "/srv/odd/lib\n")
    subprocess.run([shutil.which("ldconfig", path="/sbin:/usr/sbin"), "-r", root], check=True)
    assert LoaderPath(root).find("libcudnn.so.9") == root / "srv/odd/lib/libcudnn.so.9"
    library = the("cudnn", session, root)
    assert (library.found_via, library.include) == ("ld.so.cache", "/srv/odd/include")
    (root / "etc/ld.so.cache").write_bytes((root / "etc/ld.so.cache").read_bytes()[:100])
    assert session.library_finder().find(root) == ()


def test_a_wheels_layout_tells_the_version_in_other_ways(tmp_path, monkeypatch, found):
    prefix = tmp_path / "other/nvidia/nccl"
    installs.library(prefix / "lib", "libnccl.so.2", needed=("libcudart.so.13",))
    monkeypatch.setenv("NCCL_HOME", str(prefix))
    assert found("nccl") == [("2", "cuda+13")]
    installs.write(prefix / "include/nccl.h", installs.defines(NCCL_MAJOR=2, NCCL_MINOR=28, NCCL_PATCH=3))
    assert found("nccl") == [("2.28.3", "cuda+13")]
    (tmp_path / "other/nvidia_nccl_cu13-2.28.3.1.dist-info").mkdir()
    assert found("nccl") == [("2.28.3.1", "cuda+13")]


def test_a_name_that_is_opened_tells_the_cuda_major(tmp_path, monkeypatch, found):
    installs.library(tmp_path / "lib", "libcudnn.so.9", "9.14.0", text="libcublasLt.so.13")
    monkeypatch.setenv("CUDNN_ROOT", str(tmp_path))
    assert found("cudnn") == [("9.14.0", "cuda+13")]


def test_stubs_and_broken_files_do_not_count(tmp_path, session, monkeypatch):
    installs.library(tmp_path / "cuda/lib64/stubs", "libcurand.so.10", "10.3.5")
    installs.library(
        tmp_path / "lib", "libcufft.so.11", "11.2.1", text="You are running using the stub version of cufft"
    )
    (tmp_path / "lib/libcurand.so.10").symlink_to(tmp_path / "cuda/lib64/stubs/libcurand.so.10")
    (tmp_path / "lib/libnccl.so.2").symlink_to("gone")
    (tmp_path / "lib/libnvjpeg.so.12").mkdir()
    os.mkfifo(tmp_path / "lib/libnvrtc.so.12")
    installs.write(tmp_path / "lib/libcudnn.so.9", "not a library")
    installs.write(tmp_path / "lib/libcutensor.so.2", installs.shared_object("libcutensor.so.2")[:200])
    installs.library(tmp_path / "lib", "libcublas.so.12", "12.4.5.8")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/cuda/lib64/stubs:{tmp_path}/lib")
    assert session.library_finder().find() == ()


def test_the_environments_own_wheels_do_not_count(tmp_path, session, monkeypatch):
    monkeypatch.setenv("CUDNN_PATH", str(installs.cudnn(tmp_path / "env/lib/python3.12/site-packages/nvidia/cudnn")))
    assert len(session.library_finder().find()) == 1
    assert session.amended(prefix=tmp_path / "env").library_finder().find() == ()


@pytest.mark.parametrize(("inside", "release"), [("opt/rocm-6.2.4", "6.2.4"), ("opt/rocm/core-10.0", "10.0.0")])
def test_rocm_is_numbered_by_its_version_file_and_not_by_hip(inside, release, tmp_path, session):
    installs.rocm(tmp_path / inside, release)
    assert (the("rocm", session, tmp_path).version, the("rocm", session, tmp_path).path) == (release, f"/{inside}")
    build = the("rocblas", session, tmp_path).build
    assert (build.runtime.number, build.gfx) == (release.rpartition(".")[0], ("gfx90a", "gfx942"))


def test_debians_tensile_files_are_one_level_deeper(tmp_path, session):
    installs.rocm(tmp_path / "usr", release=None, gfx=(), lib=f"lib/{MULTIARCH}")
    installs.rocblas(tmp_path / "usr/lib" / MULTIARCH, ["1031"], kernels="rocblas/4.2.0/library")
    assert the("rocm", session, tmp_path).version == "6.2"
    assert the("rocblas", session, tmp_path).build.gfx == ("gfx1031",)


def test_device_code_is_read_once_and_only_when_asked_for(tmp_path, session, monkeypatch):
    monkeypatch.setenv("CUDNN_ROOT", str(installs.cudnn(tmp_path / "cudnn")))
    reads, read = [], coverage._read
    monkeypatch.setattr(coverage, "_read", lambda *arguments: reads.append(arguments[0]) or read(*arguments))
    assert session.library_finder().find(coverage=False)[0].version == "9.10.2"
    assert reads == []
    assert session.library_finder().find() == session.library_finder().find()
    assert reads == ["cudnn"]
    installs.cudnn(tmp_path / "cudnn", sass=(80, 90))
    assert the("cudnn", session).build.sass == ("80", "90")
    for entry in (session.cache_dir / "facts").iterdir():
        entry.write_text("{")
    assert the("cudnn", session).build.sass == ("80", "90")
