"""A project's own wheel replaces its source. The look-alikes use the real layouts and file names."""

import itertools
import sys
from pathlib import Path

import pytest

from gpuresolve.build.declared import static_metadata
from support.index import LINUX
from support.installs import shared_object, toolkit
from support.projects import calls, make_sdist
from support.wheels import make_wheel, metadata

A100 = ("--target", "linux-x86_64-glibc+2.35-python+3.11-driver+570-sm+80")
T4 = ("--target", "linux-x86_64-glibc+2.35-python+3.11-driver+550-sm+75")
TAG = "cp311-cp311-linux_x86_64"
VENDORS = ("flash-attn", "mamba-ssm", "pyg", "openmmlab", "llama-cpp-python", "flashinfer", "nvidia")


@pytest.fixture(autouse=True)
def hosts(vendors, monkeypatch):
    mirrors = {"pytorch": "whl", "amd": "amd"} | {key: f"hosts/{key}" for key in VENDORS}
    monkeypatch.setenv("GPURESOLVE_MIRRORS", " ".join(f"{key}={vendors.url_of(at)}" for key, at in mirrors.items()))
    monkeypatch.setenv("GPURESOLVE_LOCAL", "never")
    monkeypatch.setenv("GPURESOLVE_RETRIES", "0")
    vendors.add_torch("2.30.0", "cu128", [75, 80, 90])
    vendors.add("nvidia-cuda-runtime-cu12", "12.8.999", tag=LINUX)
    vendors.add("nvidia-cublas-cu12", "12.8.999", tag=LINUX)


def add_source(index, name, version, requires=("torch",)):
    index.root.mkdir(exist_ok=True)
    index.add_file(make_sdist(index.root, name, version, pkg_info=metadata(name, version, requires)), name)


def add_asset(index, name, version, label, tag=TAG):
    """The label is in the file's name alone, as with the real release assets."""
    wheel = make_wheel(index.root / label, name, version, tag=tag, requires=["torch"])
    renamed = wheel.rename(wheel.with_name(wheel.name.replace(version, f"{version}+{label}")))
    index.add_file(renamed, name, f"hosts/{name}/v{version}")


def add_page(index, folder, page, wheel, name):
    index.add_file(wheel, name, folder)
    html = index.root / page
    html.write_text(f'<a href="{index.entries[-1].link}">{wheel.name}</a>')
    index.add_file(html, "page", folder)


def add_llama(index, label, sass):
    library = shared_object("libggml-cuda.so", ("libcublas.so.12",), sass, f"12.{label[-1]}")
    folder, files = f"hosts/llama-cpp-python/{label}", {"llama_cpp/lib/libggml-cuda.so": library}
    index.add("llama-cpp-python", "0.3.28", folder=folder, tag="py3-none-linux_x86_64", files=files)


def chosen(cli, *arguments):
    result = cli("resolve", "--json", *arguments)
    assert result.code == 0, result.out + result.err
    plan = result.json
    return {package["name"]: package for package in plan["packages"]}, "\n".join(plan["notes"] + plan["warnings"])


@pytest.mark.parametrize(
    ("name", "version", "label"),
    [
        ("flash-attn", "2.8.3", "cu12torch2.30cxx11abiTRUE"),
        ("flash-attn", "2.6.3", "cu123torch2.30cxx11abiTRUE"),
        ("mamba-ssm", "2.2.5", "cu12torch2.30cxx11abiTRUE"),
    ],
)
def test_the_release_asset_for_this_torch_and_abi(cli, index, name, version, label):
    add_source(index, name, version)
    for published in (label, label.replace("TRUE", "FALSE"), label.replace("2.30", "2.29")):
        add_asset(index, name, version, published)
    packages, said = chosen(cli, name, *A100)
    assert packages[name]["version"] == f"{version}+{label.lower()}"
    assert "comes prebuilt" in said and not calls()


def test_without_one_the_source_is_used_and_a_torch_that_has_one_is_named(cli, index):
    add_source(index, "flash-attn", "2.8.3")
    index.add_torch("2.28.1", "cu128", [80])
    add_asset(index, "flash-attn", "2.8.3", "cu12torch2.28cxx11abiTRUE")
    packages, said = chosen(cli, "flash-attn", *A100)
    assert packages["flash-attn"]["version"] == "2.8.3" and packages["flash-attn"]["basis"] == "unchecked"
    assert "it has one for torch==2.28.*" in said and "will be compiled with CUDA 12 for sm+80" in said


@pytest.mark.parametrize("flags", [("--no-vendor-indexes",), ("--no-binary", "flash-attn")])
def test_the_host_is_not_asked_when_the_user_says_so(cli, index, flags):
    add_source(index, "flash-attn", "2.8.3")
    assert chosen(cli, "flash-attn", *A100, *flags)[0]["flash-attn"]["version"] == "2.8.3"
    assert not [path for path, _ in index.requests if path.startswith("/hosts")]


def test_the_cpu_is_no_way_out_for_a_source_that_has_only_gpu_kernels(cli, index):
    add_source(index, "flash-attn", "2.8.3")
    refused = cli("resolve", "flash-attn", *T4, "--no-vendor-indexes", "--json")
    assert refused.code == 1 and not [way for way in refused.json["ways_out"] if "--cpu" in way["command"]]
    assert "has no kernels for the CPU" in chosen(cli, "flash-attn", "--cpu", "--no-vendor-indexes")[1]


def test_only_binary_takes_the_prebuilt_wheel(cli, index):
    add_source(index, "flash-attn", "2.8.3")
    add_asset(index, "flash-attn", "2.8.3", "cu12torch2.30cxx11abiTRUE")
    assert "+cu12" in chosen(cli, "flash-attn", *A100, "--only-binary", ":all:")[0]["flash-attn"]["version"]


def test_an_outage_is_a_warning_and_stops_a_lock(cli, index):
    add_source(index, "flash-attn", "2.8.3")
    index.faults["/hosts"] = itertools.repeat(403)
    assert "FlashAttention's release page could not be reached" in chosen(cli, "flash-attn", *A100)[1]
    result = cli("resolve", "-o", "pylock.toml", "flash-attn", *A100)
    assert result.code and "--no-vendor-indexes" in result.err and not Path("pylock.toml").exists()


def test_a_release_asset_is_locked_with_its_hash_and_installs_once(cli, index):
    python = f"cp3{sys.version_info.minor}"
    add_source(index, "flash-attn", "2.8.3")
    add_asset(index, "flash-attn", "2.8.3", "cu12torch2.30cxx11abiTRUE", f"{python}-{python}-linux_x86_64")
    gpu = ("--gpu", "A100", "--driver", "570")
    assert cli("resolve", "-o", "pylock.toml", "flash-attn", *gpu).code == 0
    assert "cxx11abiTRUE" in Path("pylock.toml").read_text()
    for changes in (True, False):
        result = cli("install", "--lock", "pylock.toml", "--prefix", "env", "--json", *gpu)
        assert result.code == 0, result.out
        assert result.json["changed"] == changes
    assert not calls()


@pytest.mark.parametrize(("name", "version"), [("torch-scatter", "2.1.2"), ("pyg-lib", "0.5.0")])
def test_pygs_page_for_this_torch(cli, index, name, version):
    if name != "pyg-lib":
        add_source(index, name, version)
    wheel = make_wheel(index.root, name, f"{version}+pt230cu128", tag=TAG)
    add_page(index, "hosts/pyg", "torch-2.30.0+cu128.html", wheel, name)
    packages, _ = chosen(cli, name, *A100)
    assert packages[name]["version"] == f"{version}+pt230cu128" and packages["torch"]["version"] == "2.30.0"


def test_mmcvs_unlabelled_wheel(cli, index):
    add_source(index, "mmcv", "2.2.0")
    wheel = make_wheel(index.root, "mmcv", "2.2.0", tag="cp311-cp311-manylinux1_x86_64")
    add_page(index, "hosts/openmmlab/cu128/torch2.30.0", "index.html", wheel, "mmcv")
    packages, said = chosen(cli, "mmcv", *A100)
    assert "comes prebuilt from OpenMMLab's index" in said and "torch" in packages


def test_llama_takes_the_newest_build_that_the_driver_covers_and_its_libraries(cli, index):
    add_source(index, "llama-cpp-python", "0.3.28", ())
    for label in ("cu122", "cu124", "cu125"):
        add_llama(index, label, (75, 80))
    assert cli("resolve", "-o", "pylock.toml", "llama-cpp-python", *T4).code == 0
    lock = Path("pylock.toml").read_text()
    assert "/cu124/llama_cpp_python-0.3.28-py3-none-linux_x86_64.whl" in lock and "nvidia-cublas-cu12" in lock


def test_a_prebuilt_wheel_without_code_for_the_gpu_is_passed_over(cli, index):
    add_source(index, "llama-cpp-python", "0.3.28", ())
    add_llama(index, "cu124", (80, 90))
    said = chosen(cli, "llama-cpp-python", *T4)[1]
    assert "was passed over" in said and "will be compiled with CUDA 12 for sm+75" in said


def test_llama_from_source_says_what_it_builds_for(cli, index):
    add_source(index, "llama-cpp-python", "0.3.28", ())
    packages, said = chosen(cli, "llama-cpp-python", *T4)
    assert "compiled with CUDA 12 for sm+75" in said and "nvidia-cublas-cu12" in packages
    assert list(chosen(cli, "llama-cpp-python", *T4, "--cpu")[0]) == ["llama-cpp-python"]
    assert "for the CPU only" in chosen(cli, "llama-cpp-python", "--gpu", "MI300X")[1]


def test_a_cpu_wheel_gives_way_to_a_gpu_build_or_is_named(cli, index):
    add_source(index, "pywhispercpp", "1.4.0", ())
    index.add("pywhispercpp", "1.4.0", tag=LINUX)
    assert "will be compiled with CUDA 12" in chosen(cli, "pywhispercpp", *T4)[1]
    assert "is a CPU build" in chosen(cli, "pywhispercpp", *T4, "--only-binary", ":all:")[1]


def test_flash_attention_2_is_refused_below_ampere(cli, index):
    add_source(index, "flash-attn", "2.8.3")
    result = cli("resolve", "flash-attn>=2", "torch", *T4)
    assert result.code == 1 and "sm+75" in result.err and "sm+80" in result.err


def test_flashinfers_kernels_come_from_the_folder_of_the_runtime(cli, index):
    for label in ("cu128", "cu130"):
        tag = "cp39-abi3-manylinux_2_28_x86_64"
        index.add("flashinfer-jit-cache", f"0.6.6+{label}", folder=f"hosts/flashinfer/{label}", tag=tag)
    assert chosen(cli, "flashinfer-jit-cache", *A100)[0]["flashinfer-jit-cache"]["version"] == "0.6.6+cu128"


def test_a_stub_is_replaced_by_nvidias_wheel_or_is_unchecked(cli, index):
    name, version = "tensorrt-cu12-libs", "10.9.0.34"
    add_source(index, name, version, ())
    wheel = index.add(name, version, folder="hosts/nvidia", tag="py2.py3-none-manylinux_2_28_x86_64")
    assert chosen(cli, name, *A100)[0][name]["size"] == wheel.stat().st_size
    packages, said = chosen(cli, name, *A100, "--no-vendor-indexes")
    assert packages[name]["basis"] == "unchecked" and "NVIDIA's index" in said


@pytest.mark.parametrize("backend", ["wheel_stub.buildapi", "nvidia_stub.buildapi"])
def test_a_stubs_requirements_are_read_without_running_its_back_end(tmp_path, backend):
    pkg_info = "Metadata-Version: 2.1\nName: big-libs\nVersion: 1\nRequires-Dist: nvidia-cuda-runtime-cu12\n"
    (tmp_path / "PKG-INFO").write_text(pkg_info)
    assert static_metadata(tmp_path, is_sdist=True) is None
    (tmp_path / "pyproject.toml").write_text(f'[build-system]\nbuild-backend = "{backend}"\n')
    assert static_metadata(tmp_path, is_sdist=True) == pkg_info


def test_a_bundle_holds_the_release_asset(cli, index):
    add_source(index, "flash-attn", "2.8.3")
    add_asset(index, "flash-attn", "2.8.3", "cu12torch2.30cxx11abiTRUE")
    result = cli("prefetch", "flash-attn", *A100, "-o", "bundle")
    assert result.code == 0, result.err
    assert any(Path("bundle").rglob("flash_attn-2.8.3+cu12torch2.30cxx11abiTRUE-*.whl")) and not calls()


def test_an_installed_cpu_build_is_named_with_a_way_to_replace_it(cli, index, monkeypatch):
    add_source(index, "chatglm-cpp", "0.4.2", ())
    toolkit(Path("cuda").absolute())
    monkeypatch.setenv("CUDA_HOME", str(Path("cuda").absolute()))
    install = ("install", "chatglm-cpp", "--prefix", "env", "--gpu", "T4", "--driver", "550")
    assert cli(*install, "--cpu").code == 0
    assert "is a CPU build, and will not use the GPU; uninstalling it" in cli(*install).err
    assert cli(*install, "--prefix", "fresh").code == 0
    assert calls() == ["chatglm-cpp wheel"] * 2
