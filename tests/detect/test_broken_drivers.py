"""A driver that does not work is reported with its cause, and never as a machine with no GPU."""

import os

import pytest

from gpuresolve.host.detect import probe
from support.machines import add_program

V100 = {"Tesla V100-SXM2-32GB": 70}


def only_problem(report):
    (problem,) = report["problems"]
    return problem


def test_a_hanging_driver_is_given_up_on_and_the_files_still_name_the_gpu(cli, machine, monkeypatch):
    monkeypatch.setattr(probe, "DRIVER_SECONDS", 1.5)
    machine.driver("535.104.05", 12020, V100).set(FAKE_NVML_INIT="hang").boot()
    report = cli("detect", "--json").json
    assert only_problem(report)["message"] == "the NVIDIA driver hangs: nvmlInit_v2 did not return in 1.5 s"
    assert report["tag"].endswith("-driver+535.104.05-cuda+12.2-sm+70")


def test_a_read_from_proc_can_hang_too(cli, machine, monkeypatch):
    monkeypatch.setattr(probe, "PROC_SECONDS", 0.5)
    machine.kernel_module("535.104.05", *V100)
    (information,) = machine.root.glob("proc/driver/nvidia/gpus/*/information")
    information.unlink()
    os.mkfifo(information)
    report = cli("detect", "--json", "--root", machine.root).json
    information.write_text("")
    assert only_problem(report)["code"] == "driver-hangs"


def test_a_crash_stays_in_the_child(cli, machine):
    machine.driver("535.104.05", 12020, V100).set(FAKE_NVML_INIT="crash").boot()
    assert only_problem(cli("detect", "--json").json)["message"] == "the NVIDIA driver crashed in nvmlInit_v2"


@pytest.mark.parametrize(("on_disk", "advice"), [("525.85.12", "Reboot:"), ("520.56.06", "Reinstall")])
def test_a_half_finished_upgrade_names_both_versions(cli, machine, monkeypatch, on_disk, advice):
    add_program(monkeypatch, "modinfo", f"echo {on_disk}")
    machine.kernel_module("520.56.06", *V100).libraries("lib", "525.85.12")
    machine.set(FAKE_NVML_INIT=18, FAKE_CU_INIT=804, FAKE_CUDA=12000).boot()
    report = cli("detect", "--json").json
    problem = only_problem(report)
    assert (problem["code"], problem["severity"]) == ("driver-mismatch", "error")
    assert "kernel module is 520.56.06, and its libraries are 525.85.12" in problem["message"]
    assert problem["fix"].startswith(advice)
    assert report["tag"].endswith("-driver+520.56.06-cuda+11.8-sm+70")


def test_a_mismatch_shows_in_a_folders_file_names(cli, machine):
    machine.kernel_module("520.56.06", *V100).write("/usr/lib64/libcuda.so.525.85.12")
    (machine.root / "usr/lib64/libcuda.so.1").symlink_to("libcuda.so.525.85.12")
    problem = only_problem(cli("detect", "--json", "--root", machine.root).json)
    assert "525.85.12 (/usr/lib64/libcuda.so.525.85.12)" in problem["message"]


def test_an_images_old_compat_library_hides_a_newer_driver(cli, machine):
    machine.libraries("cuda/compat", "535.104.05", ["libcuda"]).driver("580.95.05", 12020, V100)
    machine.set(FAKE_CU_INIT=803).boot()
    report = cli("detect", "--json").json
    assert only_problem(report)["code"] == "stale-compat"
    assert "cuda/compat out of LD_LIBRARY_PATH" in only_problem(report)["fix"]
    assert "cuda+13.0" in report["tag"]


def test_a_stub_is_not_a_driver(cli, machine):
    machine.libraries("lib64/stubs", "0", ["libcuda"]).driver("535.104.05", 13000, V100).set(FAKE_CU_INIT=34).boot()
    report = cli("detect", "--json").json
    assert (only_problem(report)["code"], only_problem(report)["severity"]) == ("stub-library", "error")
    assert "cuda+12.2" in report["tag"]


def windows_guest(machine):
    machine.write("/proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2")
    gpus = "NVIDIA GeForce RTX 4070=89;"
    return machine.set(FAKE_DRIVER="572.61", FAKE_CUDA=12080, FAKE_GPUS=gpus, FAKE_CUDA_GPUS=gpus)


def test_wsl2_is_driven_from_windows(cli, machine):
    windows_guest(machine).libraries("wsl/lib", "1.1").boot()
    report = cli("detect", "--json").json
    assert report["tag"].endswith("-driver+572.61-cuda+12.8-sm+89")
    assert {"name": "wsl", "value": "WSL2", "found_via": "/proc/sys/kernel/osrelease"} in report["facts"]
    assert report["problems"] == []


def test_a_linux_driver_inside_wsl2_is_named_with_every_libcuda(cli, machine):
    windows_guest(machine).libraries("guest", "550.54.15", ["libcuda"]).libraries("wsl/lib", "1.1")
    machine.set(FAKE_CU_INIT=100).boot()
    problem = only_problem(cli("detect", "--json").json)
    assert (problem["code"], problem["severity"]) == ("wsl-linux-driver", "error")
    assert "guest/libcuda.so.550.54.15 (loads), " in problem["message"] and "wsl/lib/libcuda" in problem["message"]
    assert problem["fix"].startswith("Remove") and "stopgap" in problem["fix"]


def test_a_linux_driver_behind_the_windows_one_is_only_a_warning(cli, machine):
    windows_guest(machine).libraries("wsl/lib", "1.1").libraries("guest", "550.54.15", ["libcuda"]).boot()
    assert only_problem(cli("detect", "--json").json)["severity"] == "warning"


@pytest.mark.parametrize(("driver", "words"), [(None, "has no driver loaded"), ("nouveau", "is driven by nouveau")])
def test_a_card_with_no_driver_is_still_a_gpu(cli, machine, driver, words):
    report = cli("detect", "--json", "--root", machine.pci("0x10de", "0x2330", driver).root).json
    assert report["gpus"][0]["name"] == "NVIDIA device 10de:2330"
    assert words in only_problem(report)["message"]


def test_sound_chips_and_cards_kept_for_guests_are_not_gpus(cli, machine):
    machine.pci("0x10de", "0x22ba", kind="0x040300").pci("0x10de", "0x2330", "vfio-pci")
    report = cli("detect", "--json", "--root", machine.root).json
    assert (report["gpus"], report["problems"]) == ([], [])


def test_a_container_started_without_its_gpus_is_told_so(cli, machine, monkeypatch):
    monkeypatch.setattr(probe, "libraries", lambda *_: [])
    machine.kernel_module("535.104.05", *V100).boot()
    assert only_problem(cli("detect", "--json").json)["code"] == "no-driver-library"


def test_a_login_node_with_the_libraries_alone_is_not_broken(cli, machine):
    machine.libraries("lib", "535.104.05").set(FAKE_NVML_INIT=9, FAKE_CU_INIT=100, FAKE_CUDA=12020).boot()
    report = cli("detect", "--json").json
    assert only_problem(report)["severity"] == "warning"
    assert "cuda+" not in report["tag"]


@pytest.mark.parametrize(("status", "codes"), [(15, ["driver-fails"]), (4, [])])
def test_a_lost_gpu_is_a_fault_and_another_jobs_is_not(cli, machine, status, codes):
    machine.driver("535.104.05", 12020, V100 | {"NVIDIA A100": 80}).set(FAKE_LOST=status).boot()
    report = cli("detect", "--json").json
    assert [problem["code"] for problem in report["problems"]] == codes
    assert report["tag"].endswith("-sm+70")
