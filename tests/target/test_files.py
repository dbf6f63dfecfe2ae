"""Targets from files: saved, published, and pasted from nvidia-smi."""

import json
import os
from pathlib import Path

import pytest

from gpuresolve.commands.session import Session
from gpuresolve.host.targets import choose_targets
from gpuresolve.model.build import Runtime
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput

HERE = Path(__file__).parent
FORMAT_1 = HERE / "saved/format-1.json"
TABLE = (HERE / "pasted/driver-470.txt").read_text()


def target_of(name, **flags):
    (target,) = choose_targets(Session(Settings.load(target=str(name), **flags)).detector)
    return target


def pasted(text, encoding="utf-8", **flags):
    Path("pasted").write_text(text, encoding=encoding)
    return str(target_of("pasted", **flags))


@pytest.mark.parametrize(
    ("file", "start", "ending"),
    [
        ("driver-390.txt", "linux-", "driver+390.48-cuda+9.1-sm+61"),
        ("driver-470.txt", "linux-", "driver+470.82.01-cuda+11.4-sm+70,80"),
        ("driver-610-windows.txt", "windows-", "driver+610.47-cuda+13.3-sm+120"),
        ("jetson.txt", "linux-aarch64-", "driver+540.4.0-cuda+12.6-sm+87"),
        ("long-report.txt", "linux-", "driver+610.43.02-cuda+13.3-sm+100"),
        ("query.csv", "linux-", "driver+580.178.04-cuda+13.0-sm+89,90"),
    ],
)
def test_each_form_of_nvidia_smis_output(file, start, ending):
    tag = str(target_of(HERE / "pasted" / file))
    assert tag.startswith(start) and tag.endswith(ending)


@pytest.mark.parametrize(
    "text",
    [
        "Tesla T4, 535.104.05, 15360 MiB",
        "NVIDIA Prototype, 7.5, 535.104.05",
        "7.5, 535.104.05",
        "driver_version;compute_cap\n535.104.05;7,5",
        "Name\tDriver Version\nTesla T4\t535.104.05",
        "name, compute_cap, driver_version\nTesla\tT4 &amp; co, 7.5, 535.104.05",
        '```json\n{"tag": "driver+535.104.05-sm+75"}\n```',
        "$ nvidia-smi --query-gpu=...\ndriver_version, name, compute_cap\n535.104.05, Tesla T4, [N/A]\n$",
        "Driver Version: 535.104.05   CUDA Version: N/A\nGPU 0: Tesla T4 (UUID: GPU-0a)",
        "driver+535.104.05-sm+75\n",
    ],
)
def test_shorter_forms(text):
    assert pasted(text).endswith("-driver+535.104.05-cuda+12.2-sm+75")


def test_the_way_that_a_table_was_saved_does_not_matter():
    clean = pasted(TABLE)
    assert pasted(TABLE.replace("\n", "\r\n"), "utf-16") == clean
    assert pasted("```\n" + TABLE.replace(" ", "\xa0") + "```") == clean
    assert pasted("".join(f"> {' '.join(line.split())}\n" for line in TABLE.splitlines())) == clean


def test_a_name_that_is_cut_too_short_needs_the_gpu_flag():
    text = TABLE.replace("Tesla V100-SXM2...", "NVIDIA GeForce ...")
    with pytest.raises(BadInput, match=r"cut too short.*--gpu"):
        pasted(text)
    assert pasted(text, gpu="RTX 3090").endswith("-driver+470.82.01-cuda+11.4-sm+86")


def test_a_header_cannot_prove_forward_compatibility():
    assert "-cuda+11.4-" in pasted(TABLE.replace("11.4 ", "12.2 "))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", "shows nvidia-smi failing"),
        (TABLE.replace("Driver Version: 470.82.01", "Driver Version: ERR!"), "driver should be like"),
        (TABLE.replace("Version", "Release"), "driver version cannot be read"),
        (TABLE + TABLE.replace("470.82.01", "535.54.03"), "one file for each machine"),
        (TABLE.split("|==")[0], "names no GPU"),
        ("name, driver_version\nTesla T4, 535.104.05\nTesla V100", "'Tesla V100' does not have the header's 2 columns"),
        ("", "is not a tag, nor"),
        pytest.param("line\n" * 30_000, "longer than the limit", id="long"),
        ('{"tag": 7}', "tag should be text"),
        ('{"ok": false}', "has no tag"),
        ('{"tag": ', "not valid JSON"),
        ('{"format": 2, "tag": "sm+70"}', "upgrade gpuresolve"),
    ],
)
def test_a_file_that_does_not_say_enough_is_refused(text, words):
    with pytest.raises(BadInput, match=words):
        pasted(text)


def test_the_first_format_is_still_read():
    target = target_of(FORMAT_1)
    assert str(target) == "linux-x86_64-glibc+2.28-python+3.12-driver+535.104.05-cuda+12.2-sm+70"
    (cudnn,) = target.local
    assert (cudnn.version, cudnn.build.runtime, cudnn.build.sass) == ("9.10.2", Runtime("cuda", (12,)), ("70", "80"))
    assert target_of(FORMAT_1, local="never").local == ()


def test_keys_from_a_later_release_are_passed_over():
    document = json.loads(FORMAT_1.read_text())
    document["local"][0]["later"] = document["later"] = True
    Path("later.json").write_text(json.dumps(document))
    assert target_of("later.json") == target_of(FORMAT_1)


def test_a_saved_target_is_the_json_report(cli, machine):
    machine.kernel_module("535.104.05", "Tesla V100-SXM2-32GB")
    report = cli("detect", "--root", machine.root, "--save", "volta", "--json").json
    assert str(target_of("volta")) == report["tag"]
    saved = json.loads(Path(os.environ["XDG_CONFIG_HOME"], "gpuresolve/targets/volta.json").read_text())
    assert saved | {"warnings": []} == report
    with pytest.raises(BadInput, match="did you mean volta"):
        target_of("vota")


@pytest.mark.parametrize("name", ["../up", "", "linux", "sm+70"])
def test_a_name_must_be_fit_for_a_file_and_unlike_a_tag(cli, name):
    assert "cannot name a target" in cli("detect", "--save", name).err


def test_a_site_publishes_targets():
    site = Path(os.environ["XDG_CONFIG_DIRS"], "gpuresolve")
    (site / "targets").mkdir(parents=True)
    (site / "targets/dropped.json").write_text(FORMAT_1.read_text())
    (site / "node.txt").write_text(TABLE)
    (site / "gpuresolve.toml").write_text('[targets]\nhopper = "driver+580-sm+90"\nold = "node.txt"\nlost = "gone"\n')
    assert [target_of(name).sm for name in ("hopper", "old", "dropped")] == [(90,), (70, 80), (70,)]
    with pytest.raises(BadInput, match="'lost' is 'gone', which is neither"):
        target_of("lost")
