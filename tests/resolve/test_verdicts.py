"""Packages with no rule and no record in the index, judged by their binaries while solving."""

import json
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.fetch import inspection
from gpuresolve.resolver.pypi import stepping_back
from gpuresolve.resolver.pypi.torch_extensions import labelled_release
from support import device_code as made
from support.index import LINUX, torch_files
from support.linking import Site, library

MACHINE = "linux-x86_64-glibc+2.35-python+3.11"
H100, V100, OLD_DRIVER = "driver+580-sm+90", "driver+580-sm+70", "driver+535-sm+80"
#: `c10::detail::torchCheckFail` with the old string ABI, which PyPI's torch left behind in 2.7.
OLD_ABI = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"


def kernels(sass="80 90", toolkit="12.8", path="demo/libkernels.so", **traits):
    return library(path, fatbin=made.fatbin(sass, "", toolkit), **traits)


def plugin(*args, **traits):
    """Kernels that no Python module links, so the package also works on the CPU."""
    return kernels(*args, **traits) | library("demo/_core.so", defines=["PyInit__core"])


@pytest.fixture
def add(index):
    def call(name, version, files, **fields):
        index.add(name, version, tag=LINUX, files=files, **fields)

    for name, version in [("cublas-cu12", "12.8.4.1"), ("cublas", "13.1.0.3"), ("cuda-runtime-cu12", "12.8.90")]:
        index.add(f"nvidia-{name}", version)
    return call


@pytest.fixture
def resolve(cli):
    def call(gpu, *words):
        target = "-".join(filter(None, [MACHINE, gpu]))
        answer = json.loads(cli("resolve", *words, "--target", target, "--json", "--no-vendor-indexes").out)
        answer["versions"] = {package["name"]: package["version"] for package in answer.get("packages", ())}
        answer["said"] = json.dumps([answer.get(key) for key in ("error", "reasons", "warnings")])
        return answer

    return call


def bases(answer):
    return {package["name"]: package["basis"] for package in answer["packages"]}


def probed(index):
    return {Path(path).name.split("-")[1] for path, _ in index.requests if path.endswith(".whl") and "demo" in path}


def test_each_package_has_a_basis_and_only_tried_wheels_are_read(index, add, resolve):
    index.sidecars = True
    for version in ("1", "2"):
        add("demo-gpu", version, kernels(), requires=["plain", "scipy"])
    index.add("plain", "1")
    add("scipy", "1", library("scipy/core.so"))
    answer = resolve(H100, "demo-gpu")
    assert bases(answer) == {"demo-gpu": "measured", "plain": "no-gpu-code", "scipy": "no-sign"}
    assert (answer["warnings"], probed(index)) == ([], {"2"})
    assert not [path for path, _ in index.requests if path.endswith(".whl") and "demo" not in path]


def test_an_unchecked_package_is_named_and_refused_under_strict(add, resolve, cli, monkeypatch):
    monkeypatch.setattr(inspection, "WHEEL_BUDGET", 1)
    add("demo-gpu", "1", kernels())
    answer = resolve(H100, "demo-gpu", "-o", "pylock.toml")
    assert bases(answer) == {"demo-gpu": "unchecked"}
    assert "demo-gpu 1 is unchecked" in answer["said"] and "is read while solving" in answer["said"]
    assert "--strict is set" in resolve(H100, "demo-gpu", "--strict")["error"]
    replay = ("install", "--lock", "pylock.toml", "--dry-run", "--target", f"{MACHINE}-{H100}")
    assert "demo-gpu 1 is unchecked" in cli(*replay).err
    assert cli(*replay, "--strict").code == 1


def test_it_steps_back_to_a_release_that_fits(add, resolve):
    add("demo-gpu", "1", kernels("70"))
    add("demo-gpu", "2", kernels("90"))
    answer = resolve(V100, "demo-gpu")
    assert answer["versions"] == {"demo-gpu": "1"}
    assert "demo-gpu 2 (cu128) has no code for sm+70" in answer["notes"][0]


def test_a_refusal_names_the_releases_that_were_not_read(add, resolve, monkeypatch):
    monkeypatch.setattr(stepping_back, "MAX_PROBES", 1)
    add("demo-gpu", "1", kernels("70"))
    add("demo-gpu", "2", kernels("90"))
    assert "demo-gpu 1 is unchecked, as only the newest releases are read" in resolve(V100, "demo-gpu")["said"]


def test_kernels_without_hopper_code_are_refused_and_a_placeholder_is_no_way_out(index, add, resolve):
    index.add("demo-gpu", "0.1")
    add("demo-gpu", "1", kernels("70 80"))
    answer = resolve(H100, "demo-gpu")
    assert answer["error"] == "demo-gpu unsupported on sm+90" and "only sm+70,80" in answer["said"]
    assert "run on the CPU" not in [way["summary"] for way in answer["ways_out"]]
    assert resolve(H100, "demo-gpu", "--allow", "demo-gpu")["versions"] == {"demo-gpu": "1"}


@pytest.mark.parametrize(("uploaded", "version"), [("2026-01-01T00:00:00Z", "1"), ("2023-01-01T00:00:00Z", "2")])
def test_what_also_works_on_the_cpu_steps_back_months_and_not_years(add, resolve, uploaded, version):
    add("demo", "1", plugin("70"), uploaded=uploaded)
    add("demo", "2", plugin("90"), uploaded="2026-06-01T00:00:00Z")
    answer = resolve(V100, "demo")
    assert answer["versions"] == {"demo": version}
    assert ("it will run on the CPU only" in answer["said"]) == (version == "2")


def test_a_library_that_only_a_rule_names_and_no_wheel_supplies_gives_a_warning(add, resolve):
    add("paddlepaddle-gpu", "9", kernels(defines=["PyInit_libpaddle"]))
    assert "needs libcublas.so and libcudnn.so, which no package supplies" in resolve(H100, "paddlepaddle-gpu")["said"]


def test_a_lock_of_what_also_works_on_the_cpu_warns_on_another_gpu(add, resolve, cli):
    add("demo", "1", plugin("90"))
    resolve(H100, "demo", "-o", "pylock.toml")
    result = cli("install", "--lock", "pylock.toml", "--dry-run", "--target", f"{MACHINE}-{V100}")
    assert result.code == 0 and "it will run on the CPU only" in result.err


@pytest.mark.parametrize("gpu", ["", "gfx+90a"])
def test_no_cuda_and_no_alarm_without_an_nvidia_gpu(index, add, resolve, gpu):
    add("demo", "1", plugin(opens=["libcublas.so.12"]))
    answer = resolve(gpu, "demo")
    assert (answer["versions"], answer["warnings"]) == ({"demo": "1"}, [])
    add("demo", "2", plugin(), requires=["nvidia-nccl-cu12"])
    index.add("nvidia-nccl-cu12", "2.27.7")
    answer = resolve(gpu, "demo")
    assert (answer["versions"]["demo"], answer["warnings"]) == ("2", [])


def test_static_kernels_are_refused_on_a_gpu_that_they_lack_and_accepted_without_one(add, resolve):
    add("demo", "1", kernels("70"))
    assert resolve(H100, "demo")["error"] == "demo unsupported on sm+90"
    assert resolve("", "demo")["warnings"] == []
    assert resolve("gfx+90a", "demo")["warnings"] == ["demo 1 has GPU code, but none for ROCm"]


@pytest.mark.parametrize("gpu", [H100, "gfx+90a"])
def test_an_older_release_does_not_pass_for_one_that_works_on_the_cpu(add, resolve, gpu):
    add("demo", "1", plugin("70"))
    add("demo", "2", kernels("70", needs=["libcudart.so.12"]))
    assert not resolve(gpu, "demo")["ok"]


@pytest.fixture
def torches(index):
    index.add_torch("2.6.0", "cu124", [70, 80, 90], uploaded="2025-01-29T00:00:00Z")
    index.add_torch("2.10.0", "cu128", [70, 80, 90], uploaded="2026-01-21T00:00:00Z")
    index.add_torch("2.16.0", "cu132", [80, 90], uploaded="2026-12-01T00:00:00Z")


def test_an_opened_soname_brings_its_supplier_and_keeps_torch_on_its_major(add, resolve, torches):
    add("demo", "1", plugin(opens=["libcublas.so.12", "libnccl.so.2"]))
    assert resolve(H100, "demo")["versions"].keys() == {"demo", "nvidia-cublas-cu12"}
    answer = resolve(H100, "torch", "demo", "-o", "pylock.toml")
    assert (answer["versions"]["torch"], answer["runtime"]) == ("2.10.0", "cuda+12.8")
    assert 'name = "nvidia-cublas-cu12" }' in Path("pylock.toml").read_text()
    assert "it will run on the CPU only" in resolve(H100, "torch==2.16.0", "demo")["said"]


def test_a_wheel_that_needs_only_the_driver_leaves_the_major_free(add, resolve, torches):
    add("demo", "1", kernels(toolkit="11.8"))
    answer = resolve(H100, "torch", "demo")
    assert (answer["versions"]["torch"], answer["runtime"], answer["warnings"]) == ("2.16.0", "cuda+13.2", [])


def test_a_refusal_names_the_soname(add, resolve):
    add("demo-gpu", "1", kernels(needs=["libcublas.so.12"]))
    Path("constraints.txt").write_text("nvidia-cublas-cu12<12")
    assert "libcublas.so.12" in resolve(OLD_DRIVER, "demo-gpu", "-c", "constraints.txt")["said"]


def test_cudnn_comes_in_the_linked_major_and_with_nvrtc(index, add, resolve):
    for name, version in [("cudnn-cu12", "8.9.7.29"), ("cudnn-cu12", "9.10.2.21"), ("cuda-nvrtc-cu12", "12.8.93")]:
        index.add(f"nvidia-{name}", version)
    add("demo-gpu", "1", kernels(needs=["libcudnn.so.8"]))
    versions = resolve(H100, "demo-gpu")["versions"]
    assert versions["nvidia-cudnn-cu12"] == "8.9.7.29" and "nvidia-cuda-nvrtc-cu12" in versions


def test_a_soname_that_nothing_supplies_is_named(add, resolve):
    add("demo-gpu", "1", kernels(needs=["libnvinfer.so.10"]))
    assert "needs libnvinfer.so.10, which no package supplies" in resolve(H100, "demo-gpu")["said"]


def test_of_parts_for_two_majors_only_the_one_in_use_is_judged(index, add, resolve):
    index.add("demo", "1", requires=["demo-cu12", "demo-cu13"])
    add("demo-cu12", "1", kernels(needs=["libcudart.so.12"]))
    add("demo-cu13", "1", kernels(toolkit="13.0", needs=["libcudart.so.13"]))
    versions = resolve(OLD_DRIVER, "demo")["versions"]
    assert versions.keys() == {"demo", "demo-cu12", "demo-cu13", "nvidia-cuda-runtime-cu12"}


def test_one_library_for_each_release_is_judged_by_torchs(add, resolve, torches):
    files = library("demo/libdemo_cpu.so") | kernels("70", "12.4", "demo/libdemo_cuda124.so")
    add("demo", "1", files | kernels("90", "12.8", "demo/libdemo_cuda128.so"), requires=["torch"])
    assert resolve(V100, "demo", "torch==2.6.0")["warnings"] == []
    assert "demo 1 has no code for sm+70" in resolve(V100, "demo", "torch==2.10.0")["said"]


def test_an_extension_that_declares_no_torch_gets_one_that_it_loads_with(add, resolve, torches):
    add("demo", "1", kernels(path="demo/_C.so", uses=[OLD_ABI], defines=["PyInit__C"]))
    assert resolve(H100, "demo")["versions"]["torch"] == "2.6.0"
    refused = resolve(H100, "demo", "torch==2.10.0")
    assert not refused["ok"] and f"imports 1 symbol that torch 2.10.0 lacks, such as {OLD_ABI}" in refused["said"]
    assert "torch 2.10.0 lacks" in resolve(H100, "demo", "torch==2.10.0", "--allow", "demo")["warnings"][0]


def test_an_extension_gets_the_build_of_its_release_that_has_its_string_abi(add, resolve, index):
    for label in ("cu124", "cu126"):
        index.add_torch(f"2.6.0+{label}", label, [90], folder="simple")
    add("demo", "1", kernels(toolkit="12.4", path="demo/_C.so", uses=[OLD_ABI], defines=["PyInit__C"]))
    assert resolve(H100, "torch")["versions"]["torch"] == "2.6.0+cu126"
    assert resolve(H100, "torch", "demo")["versions"]["torch"] == "2.6.0+cu124"


@pytest.mark.parametrize(("defines", "chosen"), [(OLD_ABI, "2.5.1"), ("_ZN3c105otherEv", "2.6.0")])
def test_an_installed_torch_is_judged_by_its_own_exports(add, cli, torches, defines, chosen):
    add("demo", "1", kernels(toolkit="12.4", path="demo/_C.so", uses=[OLD_ABI], defines=["PyInit__C"]))
    files = torch_files("torch", "2.5.1", "cu124", [90]) | library("torch/lib/libc10.so", defines=[defines])
    Site(Path(".venv")).add("torch", "2.5.1", files)
    result = cli("install", "demo", "--dry-run", "--target", H100, "--no-vendor-indexes", "--json")
    assert {package["name"]: package["version"] for package in result.json["packages"]}["torch"] == chosen


def test_a_rocm_extension_is_matched_by_the_symbols_that_all_builds_of_torch_share(add, resolve, index):
    for version in ("2.5.1", "2.10.0"):
        index.add_torch(f"{version}+rocm6.2", "rocm6.2", ["90a"], folder="simple")
    imports = [OLD_ABI, "_ZN3c103hip19getCurrentHIPStreamEa"]
    add("demo", "1", library("demo/_C.so", needs=["libc10_hip.so"], uses=imports, defines=["PyInit__C"]))
    assert resolve("rocm+6.2-gfx+90a", "demo")["versions"]["torch"] == "2.5.1+rocm6.2"


def test_the_torch_in_a_label_is_preferred(add, resolve, torches):
    add("demo", "1+pt26cu124", kernels(toolkit="12.4", path="demo/_C.so", uses=["_ZN2at13globalContextEv"]))
    assert resolve(H100, "demo")["versions"]["torch"] == "2.6.0"
    assert "was built for torch==2.6.*" in resolve(H100, "demo", "torch==2.10.0")["said"]


@pytest.mark.parametrize(
    ("label", "release"),
    [("pt210cu130", "2.10"), ("pt21cu118", "2.1"), ("cu12torch2.8cxx11abitrue", "2.8"), ("opt21", None)],
)
def test_labels(label, release):
    assert labelled_release(Version(f"1+{label}")) == (release and f"=={release}.*")


def test_an_upgrade_of_torch_keeps_what_an_installed_package_links(index, add, cli):
    index.add_torch("2.10.0", "cu128", [90], requires=["nvidia-cublas-cu12"])
    index.add_torch("2.16.0", "cu132", [90], requires=["nvidia-cublas"])
    add("demo-gpu", "1", kernels(opens=["libcublas.so.12"]))
    Site(Path(".venv")).add("torch", "2.10.0+cu128", requires=["nvidia-cublas-cu12"]).add(
        "nvidia-cublas-cu12", "12.8.4.1"
    ).add("demo-gpu", "1", kernels(opens=["libcublas.so.12"]))
    result = cli("install", "torch", "--upgrade", "--dry-run", "--target", H100, "--no-vendor-indexes", "--json")
    assert result.json["runtime"] == "cuda+12.8"
