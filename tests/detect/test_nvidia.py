"""Each route to NVIDIA's driver, and what narrows or raises its answer."""

import pytest

H100 = {"NVIDIA H100 80GB HBM3": 90}
MIXED = {"Tesla V100-SXM2-32GB": 70, "NVIDIA A100-PCIE-40GB": 80}


def origins(report):
    return {fact["name"]: fact["found_via"] for fact in report["facts"]}


def test_a_machine_without_a_gpu_starts_no_child(cli, machine, monkeypatch):
    machine.boot()
    monkeypatch.setattr("gpuresolve.host.detect.probe.libraries", lambda *_: [])
    monkeypatch.setattr("subprocess.Popen", None)
    report = cli("detect", "--json").json
    assert (report["gpus"], report["problems"]) == ([], [])
    assert "driver" not in report["tag"]
    assert "No GPU was found." in cli("detect").out


def test_nvml_answers_without_the_slow_start_of_cuda(cli, machine):
    machine.driver("580.178.04", 13000, H100).boot()
    report = cli("detect", "--json").json
    assert report["tag"].endswith("-driver+580.178.04-cuda+13.0-sm+90")
    assert [(gpu["name"], gpu["arch"], gpu["found_via"]) for gpu in report["gpus"]] == [(*H100, "sm_90", "NVML")]
    assert origins(report)["driver"] == origins(report)["cuda"] == "NVML"
    assert report["problems"] == []
    assert machine.calls == ["FAKE_NVML_INIT"]


def test_libcuda_answers_for_a_product_that_no_table_knows(cli, machine):
    machine.driver("615.71.09", 13040, {"NVIDIA Prototype": 107}, names=["libcuda"]).boot()
    report = cli("detect", "--json").json
    assert report["tag"].endswith("-driver+615.71.09-cuda+13.4-sm+107")
    assert (report["gpus"][0]["found_via"], origins(report)["cuda"], report["problems"]) == ("libcuda", "libcuda", [])


def test_a_folder_is_read_and_no_library_is_asked(cli, machine):
    machine.driver("535.104.05", 99000, MIXED)
    report = cli("detect", "--json", "--root", machine.root).json
    assert report["tag"].endswith("-driver+535.104.05-cuda+12.2-sm+70,80")
    assert origins(report)["driver"] == "/proc/driver/nvidia/version"
    assert (machine.calls, report["problems"]) == ([], [])


def test_the_open_module_words_its_version_differently(cli, machine):
    machine.kernel_module("0", "NVIDIA GH200 480GB")
    machine.write("/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  570.26  R")
    tag = cli("detect", "--json", "--root", machine.root).json["tag"]
    assert tag.startswith("linux-aarch64-") and tag.endswith("-driver+570.26-cuda+12.8-sm+90")


def test_a_container_has_only_the_gpus_whose_device_nodes_it_was_given(cli, machine):
    machine.kernel_module("535.104.05", *MIXED).write("/dev/nvidia1")
    assert cli("detect", "--json", "--root", machine.root).json["tag"].endswith("-sm+80")


def test_an_unknown_product_is_not_guessed(cli, machine):
    report = cli("detect", "--json", "--root", machine.kernel_module("620.70.06", "NVIDIA Z9000").root).json
    assert (report["gpus"][0]["arch"], report["problems"][0]["code"]) == (None, "unknown-gpu")


@pytest.mark.parametrize(
    ("value", "sm"),
    [("1", "80"), ("1,0", "70,80"), ("0,-1,1", "70"), ("1,7,0", "80"), ("GPU-1", "80"), ("MIG-GPU-0a/1/0", "70")],
)
def test_visible_devices_narrow_the_target(cli, machine, value, sm):
    machine.driver("535.104.05", 12020, MIXED).set(CUDA_VISIBLE_DEVICES=value, CUDA_DEVICE_ORDER="PCI_BUS_ID").boot()
    machine.set(FAKE_CUDA_GPUS="")
    report = cli("detect", "--json").json
    assert report["tag"].endswith(f"-sm+{sm}")
    assert len(report["gpus"]) == 2


def test_numbers_follow_cudas_order_which_only_libcuda_knows(cli, machine):
    machine.driver("535.104.05", 12020, MIXED).set(CUDA_VISIBLE_DEVICES=0, FAKE_CUDA_GPUS="NVIDIA A100=80;").boot()
    assert cli("detect", "--json").json["tag"].endswith("-sm+80")
    assert cli("detect", "--json", "--root", machine.root).json["tag"].endswith("-sm+70,80")


@pytest.mark.parametrize("value", ["", "-1", "NoDevFiles"])
def test_hiding_every_gpu_is_said(cli, machine, value):
    machine.driver("580.178.04", 13000, H100).set(CUDA_VISIBLE_DEVICES=value).boot()
    report = cli("detect", "--json").json
    assert "sm+" not in report["tag"] and "cuda+" not in report["tag"]
    assert [problem["code"] for problem in report["problems"]] == ["gpus-hidden"]


def test_a_forward_compatibility_library_that_starts_raises_the_ceiling(cli, machine):
    machine.libraries("cuda/compat", "580.95.05", ["libcuda"]).driver("535.104.05", 13000, H100).boot()
    report = cli("detect", "--json").json
    assert report["tag"].endswith("-driver+535.104.05-cuda+13.0-sm+90")
    assert origins(report)["cuda"].startswith("forward compatibility")
    assert report["problems"] == []


def test_a_forward_compatibility_library_that_is_not_loaded_changes_nothing(cli, machine):
    machine.driver("535.104.05", 12020, H100).libraries("cuda/compat", "580.95.05", ["libcuda"]).boot()
    report = cli("detect", "--json").json
    assert ("cuda+12.2" in report["tag"], report["problems"]) == (True, [])


@pytest.mark.parametrize(("status", "obstacle"), [(804, "on this GPU"), (803, "over driver 535.104.05")])
def test_a_forward_compatibility_library_that_fails_does_not(cli, machine, status, obstacle):
    machine.libraries("cuda/compat", "580.95.05", ["libcuda"]).driver("535.104.05", 13000, {"GeForce RTX 4090": 89})
    machine.set(FAKE_CU_INIT=status).boot()
    report = cli("detect", "--json").json
    assert report["tag"].endswith("-cuda+12.2-sm+89")
    assert report["problems"][0]["code"] == "invalid-compat" and obstacle in report["problems"][0]["message"]


@pytest.mark.parametrize(
    ("release", "chip", "ending"),
    [
        ("R35 (release), REVISION: 4.1", "tegra194", "cuda+11.4-sm+72"),
        ("R36 (release), REVISION: 3.0", "tegra234", "cuda+12.2-sm+87"),
        ("R36 (release), REVISION: 4.3", "tegra234", "cuda+12.6-sm+87"),
    ],
)
def test_a_jetson_is_known_by_its_release_and_chip(cli, machine, release, chip, ending):
    machine.write("/etc/nv_tegra_release", f"# {release}, GCID: 1, BOARD: generic, EABI: aarch64")
    machine.write("/proc/device-tree/compatible", f"nvidia,p3737-0000\0nvidia,{chip}\0")
    report = cli("detect", "--json", "--root", machine.root).json
    assert report["tag"].startswith("linux-aarch64-") and report["tag"].endswith(ending)
    assert "driver+" not in report["tag"] and report["problems"] == []


def test_a_folder_gives_its_own_libc(cli, machine):
    machine.write("/etc/alpine-release", "3.20.0")
    assert "-musl+1.2-" in cli("detect", "--json", "--root", machine.root).json["tag"]
    machine.write("/lib64/libc.so.6", "GNU C Library (GNU libc) stable release version 2.17, by someone.\n")
    assert "-glibc+2.17-" in cli("detect", "--json", "--root", machine.root).json["tag"]


def test_a_missing_folder_is_bad_input(cli):
    result = cli("detect", "--json", "--root", "nowhere")
    assert (result.code, result.json["error"]) == (2, "nowhere is not a folder")
