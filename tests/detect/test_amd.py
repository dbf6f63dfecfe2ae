"""AMD's GPUs from the kernel's topology."""

import pytest

from support import installs

MI250, RX_9070, DESKTOP_GRAPHICS = 90010, 120001, 100306


def report_of(cli, machine):
    return cli("detect", "--json", "--root", machine.root).json


@pytest.mark.parametrize(
    ("version", "gfx"), [(80003, "803"), (90010, "90a"), (90402, "942"), (100300, "1030"), (110501, "1151")]
)
def test_the_architecture_needs_no_rocm(cli, machine, version, gfx):
    report = report_of(cli, machine.kfd(version))
    assert report["tag"].endswith(f"-gfx+{gfx}") and "rocm" not in report["tag"]
    assert ([gpu["arch"] for gpu in report["gpus"]], report["problems"]) == ([f"gfx{gfx}"], [])


def test_an_old_kernel_gives_only_the_chips_name(cli, machine):
    machine.kfd(0).write("/sys/devices/virtual/kfd/kfd/topology/nodes/1/name", "arcturus\n")
    assert report_of(cli, machine)["tag"].endswith("-gfx+908")


@pytest.mark.parametrize(
    ("files", "rocm"),
    [
        ({"/opt/rocm/.info/version": "6.2.4-139", "/opt/rocm-7.0.0/.info/version": "7.0.0"}, "6.2"),
        ({"/opt/rocm/core-7.14/.info/version": "7.14.0", "/opt/rocm-7.2.0/.info/version": "7.2.0"}, "7.14"),
        ({"/opt/rocm/core/.info/version": "10.0.0"}, "10.0"),
        ({"/usr/include/rocm_version.h": "#define ROCM_VERSION_MAJOR   6\n#define ROCM_VERSION_MINOR   4\n"}, "6.4"),
        ({"/apps/rocm/.info/version": "5.7.1-98", "/opt/rocm/.info/version": "6.2.4-139"}, "5.7"),
    ],
)
def test_the_rocm_release_is_the_one_in_use(cli, machine, files, rocm):
    machine.kfd(MI250).set(ROCM_PATH="/apps/rocm/")
    for path, text in files.items():
        machine.write(path, text)
    assert report_of(cli, machine)["tag"].endswith(f"-rocm+{rocm}-gfx+90a")


def test_rocm_without_a_gpu_does_not_make_a_gpu_machine(cli, machine):
    assert "rocm" not in report_of(cli, machine.write("/opt/rocm/.info/version", "6.4.0"))["tag"]


def test_integrated_graphics_listed_first_give_way_to_the_card(cli, machine):
    report = report_of(cli, machine.kfd(DESKTOP_GRAPHICS, RX_9070))
    assert report["tag"].endswith("-gfx+1201")
    assert [gpu["integrated"] for gpu in report["gpus"]] == [True, False]
    assert "ROCR_VISIBLE_DEVICES=1 " in report["problems"][0]["fix"]
    assert report_of(cli, machine.set(ROCR_VISIBLE_DEVICES=1))["problems"] == []


def test_integrated_graphics_count_when_alone_or_asked_for(cli, machine):
    assert report_of(cli, machine.kfd(DESKTOP_GRAPHICS))["tag"].endswith("-gfx+1036")
    machine.kfd(DESKTOP_GRAPHICS, RX_9070).set(HIP_VISIBLE_DEVICES=0)
    assert report_of(cli, machine)["tag"].endswith("-gfx+1036")


def test_integrated_graphics_give_way_to_an_nvidia_card(cli, machine):
    report = report_of(cli, machine.kfd(DESKTOP_GRAPHICS).kernel_module("570.26", "NVIDIA GeForce RTX 4090"))
    assert (report["tag"].endswith("-sm+89"), report["problems"]) == (True, [])


@pytest.mark.parametrize(
    ("variables", "gfx"),
    [
        ({}, "908,90a,1100"),
        ({"ROCR_VISIBLE_DEVICES": "2,0"}, "908,1100"),
        ({"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "0"}, "1100"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-00000000000000a2"}, "90a"),
        ({"ROCR_VISIBLE_DEVICES": "0,0,1"}, "908"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "90a"),
        ({"CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}, "908"),
    ],
)
def test_hip_counts_among_what_the_base_runtime_leaves(cli, machine, variables, gfx):
    assert report_of(cli, machine.kfd(90008, MI250, 110000).set(**variables))["tag"].endswith(f"-gfx+{gfx}")


def test_nodes_are_in_numerical_order(cli, machine):
    machine.kfd(*[MI250] * 10, 90402).set(ROCR_VISIBLE_DEVICES=10)
    assert report_of(cli, machine)["tag"].endswith("-gfx+942")


def test_a_container_has_only_the_gpus_whose_render_nodes_it_was_given(cli, machine):
    assert report_of(cli, machine.kfd(MI250, 110000).write("/dev/dri/renderD129"))["tag"].endswith("-gfx+1100")


def test_a_gpu_that_cannot_be_opened_is_still_the_target(cli, machine):
    machine.kfd(MI250).boot()
    (machine.root / "dev/kfd").unlink()
    report = cli("detect", "--json").json
    assert (report["tag"].endswith("-gfx+90a"), report["problems"][0]["code"]) == (True, "no-gpu-access")


def test_a_card_that_the_kernel_does_not_offer_is_reported(cli, machine):
    assert report_of(cli, machine.pci("0x1002", "0x740c"))["problems"][0]["code"] == "driver-not-loaded"


def test_a_rocm_in_an_unusual_place_is_found_with_what_its_rocblas_lacks(cli, machine, tmp_path):
    installs.rocm(tmp_path / "apps", "6.2.4", gfx=("90a",))
    machine.kfd(MI250, 110000).set(GPURESOLVE_LOCAL="fallback", EBROOTROCM=tmp_path / "apps").boot()
    report = cli("detect", "--json").json
    assert report["tag"].endswith("-rocm+6.2-gfx+90a,1100")
    assert [problem["code"] for problem in report["problems"]] == ["local-coverage"]


def test_opencls_list_hides_nothing_from_hip(cli, machine):
    assert report_of(cli, machine.kfd(MI250, 110000).set(GPU_DEVICE_ORDINAL=0))["tag"].endswith("-gfx+90a,1100")


@pytest.mark.parametrize(
    ("gpus", "variables", "gfx", "severities"),
    [
        ([100301], {"": "10.3.0"}, "1030", []),
        ([MI250], {"": "9.0.10"}, "90a", []),
        ([110000, 110000], {"": "10.3.0"}, "1030", ["warning"]),
        ([100301, 110000], {"_1": "10.3.0"}, "1030,1100", []),
        ([100301, 110000], {"": "10.3.0", "_2": "11.0.0"}, "1030,1100", []),
        ([100301], {"": "gfx1030"}, "1031", ["error"]),
        ([100301], {"": "10.3"}, "1031", ["error"]),
    ],
)
def test_an_override_decides_the_architecture(cli, machine, gpus, variables, gfx, severities):
    named = {f"HSA_OVERRIDE_GFX_VERSION{node}": value for node, value in variables.items()}
    report = report_of(cli, machine.kfd(*gpus).set(**named))
    assert report["tag"].endswith(f"-gfx+{gfx}")
    assert [problem["severity"] for problem in report["problems"]] == severities
    assert named.items() <= {fact["name"]: fact["value"] for fact in report["facts"]}.items()


def test_builds_are_chosen_for_the_override(cli, machine, index):
    index.add_torch("2.9.1", "rocm6.4", ["1030"])
    machine.kfd(100301).boot()
    assert cli("resolve", "torch").code == 1
    machine.set(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert cli("resolve", "torch").code == 0
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0; gfx1031" in cli("detect").out
