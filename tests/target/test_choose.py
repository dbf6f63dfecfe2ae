"""From flags to targets, and when gpuresolve stops to ask for one."""

import sys
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.commands.session import Session
from gpuresolve.host.local.find import LibraryFinder
from gpuresolve.host.targets import choose_targets
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter
from support.machines import add_program

SAVED = str(Path(__file__).parent / "saved/format-1.json")
VOLTA = "linux-x86_64-glibc+2.28-python+3.12-driver+535.104.05-cuda+12.2-sm+70"


class Heard(Reporter):
    def __init__(self):
        self.lines = []
        self.note = self.warn = self.lines.append


def choose(environment=None, reporter=None, **flags):
    return choose_targets(Session(Settings.load(**flags), reporter).detector, python=environment)


@pytest.fixture
def hopper(machine):
    return machine.driver("580.178.04", 13000, {"NVIDIA H100": 90}).boot()


@pytest.mark.parametrize(
    ("flags", "gpu_fields"),
    [
        ({}, "-driver+580.178.04-cuda+13.0-sm+90"),
        ({"target": "driver+535-sm+70"}, "-driver+535-cuda+12.2-sm+70"),
        ({"target": "cuda+12.4"}, "-driver+550-cuda+12.4"),
        ({"target": "gfx+90a"}, "-gfx+90a"),
        ({"target": "linux"}, ""),
        ({"gpu": "V100", "driver": "R535"}, "-driver+535-cuda+12.2-sm+70"),
        ({"gpu": ["K80", "T4,sm_70"]}, "-driver+470-cuda+11.4-sm+37,70,75"),
        ({"gpu": "MI250"}, "-gfx+90a"),
        ({"driver": "550.54.15"}, "-driver+550.54.15-cuda+12.4-sm+90"),
    ],
)
def test_the_platform_comes_from_the_host_and_its_gpus_only_when_none_is_named(hopper, session, flags, gpu_fields):
    platform = str(session.detector.host_target()).partition("-driver")[0]
    assert list(map(str, choose(**flags))) == [platform + gpu_fields]


@pytest.mark.parametrize(
    ("flags", "old", "new"),
    [
        ({"gpu": "A100"}, "sm+70", "sm+80"),
        ({"gpu": "gfx942"}, "driver+535.104.05-cuda+12.2-sm+70", "gfx+942"),
        ({"driver": "570"}, "535.104.05-cuda+12.2", "570-cuda+12.8"),
        ({"glibc": "2.17"}, "2.28", "2.17"),
        ({"python": "3.14t"}, "3.12", "3.14t"),
        ({"python": sys.executable}, "3.12", f"3.{sys.version_info.minor}"),
    ],
)
def test_flags_amend_a_target(flags, old, new):
    assert list(map(str, choose(target=VOLTA, **flags))) == [VOLTA.replace(old, new)]


def test_an_assumed_driver_is_the_newest_for_the_gpu_and_is_said():
    heard = Heard()
    assert choose(reporter=heard, gpu="V100")[0].driver == "580"
    assert heard.lines == ["assuming driver 580 (cuda+13.0), the newest for sm+70; --driver names the real one"]
    assert choose(target="sm+90")[0].cuda.release >= (13, 5)


def test_some_gpus_come_with_their_processor():
    assert choose(gpu="GH200")[0].cpu == "aarch64"
    assert choose(gpu="GH200", target=VOLTA)[0].cpu == "x86_64"
    assert str(choose(gpu="Jetson AGX Xavier")[0]).endswith("-cuda+11.4-sm+72")


def test_other_systems_take_nothing_of_the_hosts_libc():
    assert str(choose(target="windows-amd64-python+3.12", gpu="RTX 4060", driver="551.61")[0]) == (
        "windows-x86_64-python+3.12-driver+551.61-cuda+12.4-sm+89"
    )
    assert str(choose(target="macos-arm64-python+3.12")[0]) == "macos-arm64-python+3.12"
    assert choose(target="musl+1.2")[0].glibc is None
    assert choose(target="musl+1.2", glibc="2.28")[0].musl is None


def test_a_gpu_named_on_a_mac_is_in_a_linux_machine(monkeypatch):
    mac = {"os": "macos", "cpu": "arm64", "macos": Version("15.1")}
    monkeypatch.setattr("gpuresolve.host.targets.host_fields", lambda: mac)
    assert str(choose(gpu="T4")[0]).startswith("linux-x86_64-glibc+2.28-")
    assert str(choose(target="python+3.12")[0]) == "macos+15.1-arm64-python+3.12"


def test_gpus_of_two_vendors_are_two_machines_and_twins_are_one():
    assert [(target.sm, target.gfx) for target in choose(gpu=["A100", "MI250"])] == [((80,), ()), ((), ("90a",))]
    assert len(choose(target=[VOLTA, VOLTA])) == 1


def test_a_patch_release_comes_only_from_an_interpreter_that_will_be_used(machine):
    machine.boot()
    minor, here = f"3.{sys.version_info.minor}", Path(sys.executable)
    assert choose(target=f"python+{minor}")[0].python == Version(minor)
    assert choose(here, target=f"python+{minor}")[0].python.release == sys.version_info[:3]
    assert choose(python=minor)[0].python.release == sys.version_info[:3]
    assert choose(here, target="python+3.77")[0].python == Version("3.77")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"target": "V100"}, "--gpu takes a product's name"),
        ({"target": "nodes/a+b.json"}, "not a tag, a file or a saved target"),
        ({"gpu": "T4", "driver": "12.2"}, "--driver: driver should be like 535"),
        ({"gpu": "T4", "glibc": "28"}, "--glibc: glibc should be like 2.28"),
        ({"gpu": "T4", "python": "3"}, "python should be like 3.12"),
        ({"gpu": "T4", "python": "3.6"}, "too old"),
        ({"gpu": "T4", "python": "nowhere/python"}, "neither a version"),
        ({"gpu": "MI250", "driver": "535"}, "NVIDIA's driver"),
    ],
)
def test_wrong_flags_are_explained(flags, words):
    with pytest.raises(BadInput, match=words):
        choose(**flags)


def test_a_plain_machine_without_a_gpu_is_a_cpu_target(machine):
    machine.boot()
    (target,) = choose()
    assert not target.has_nvidia and not target.has_amd


@pytest.mark.parametrize("sign", ["sbatch", "qsub", "NVIDIA_REQUIRE_CUDA"])
def test_a_login_node_or_an_image_build_is_asked_for_its_target(machine, monkeypatch, session, sign):
    machine.boot()
    machine.set(NVIDIA_REQUIRE_CUDA="cuda>=12.4") if sign.isupper() else add_program(monkeypatch, sign, "")
    for flags in ({}, {"python": "3.12"}, {"glibc": "2.28"}):
        with pytest.raises(BadInput, match=f"{sign}.*--target.*--cpu"):
            choose(**flags)
    for flags in ({"cpu": True}, {"cuda": "12.4"}, {"rocm": "6.4"}):
        assert not choose(**flags)[0].sm
    assert choose(gpu="V100")[0].sm == (70,)
    assert not session.detector.host_target().sm


def test_a_gpu_node_of_a_cluster_is_not_asked(hopper, monkeypatch):
    add_program(monkeypatch, "sbatch", "")
    assert choose()[0].sm == (90,)


def test_a_broken_driver_stops_a_plan_for_this_machine(hopper, session):
    hopper.set(FAKE_NVML_INIT=18, FAKE_CU_INIT=803)
    with pytest.raises(BadInput, match="the NVIDIA driver is broken") as stop:
        choose()
    assert "--cpu" in stop.value.reasons[-1].message
    heard = Heard()
    assert choose(reporter=heard, cuda="12.8")[0].sm == (90,)
    assert "driver is broken" in heard.lines[0]
    assert choose(gpu="V100")[0].sm == (70,)
    assert session.detector.host_target().sm == (90,)


def test_hidden_gpus_do_not_bring_cpu_builds_unasked(hopper):
    hopper.set(CUDA_VISIBLE_DEVICES="")
    with pytest.raises(BadInput, match="hidden by CUDA_VISIBLE_DEVICES"):
        choose()


def test_a_target_saved_from_a_driverless_machine_is_not_a_cpu_target(cli, machine):
    cli("detect", "--root", machine.pci("0x10de", "0x2330").root, "--save", "node")
    with pytest.raises(BadInput, match="no driver loaded"):
        choose(target="node")


@pytest.mark.parametrize(
    ("flags", "seen"),
    [
        ({"local": "fallback"}, ["nccl"]),
        ({"local": "never"}, []),
        ({"local": "fallback", "python": "3.12"}, ["nccl"]),
        ({"local": "fallback", "target": VOLTA}, []),
        ({"local": "fallback", "gpu": "V100"}, []),
        ({"local": "fallback", "driver": "535"}, []),
        ({"local": "prefer", "target": VOLTA}, ["nccl"]),
        ({"local": "only", "gpu": "V100"}, ["nccl"]),
        ({"local": "fallback", "target": SAVED}, ["cudnn"]),
        ({"local": "prefer", "target": SAVED, "driver": "570"}, ["cudnn"]),
    ],
)
def test_whose_local_installs_a_target_carries(hopper, monkeypatch, flags, seen):
    searches = []
    own = (LocalLibrary("nccl", "2.28.3", "/usr/lib/libnccl.so.2"),)
    monkeypatch.setattr(LibraryFinder, "find", lambda finder: searches.append(finder) or own)
    assert [library.name for library in choose(**flags)[0].local] == seen
    assert bool(searches) == (seen == ["nccl"])


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ({"gpu": "MI300A", "rocm": "7.0"}, "-rocm+7.0-gfx+942"),
        ({"gpu": "MI300A", "rocm": "7"}, "-rocm+7-gfx+942"),
        ({"gpu": "MI300A", "rocm": "7.0", "target": "rocm+6.4"}, "-rocm+6.4-gfx+942"),
    ],
)
def test_the_rocm_flag_is_also_the_rocm_of_a_machine_that_flags_describe(flags, ending):
    (target,) = choose_targets(Session(Settings.load(**flags)).detector)
    assert str(target).endswith(ending)
    assert choose_targets(Session(Settings.load(target=str(target))).detector)[0].rocm == target.rocm
