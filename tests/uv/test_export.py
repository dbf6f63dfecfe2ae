"""pip and uv themselves are given what `resolve` exports."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest
import tomli

V100 = ("--gpu", "V100", "--driver", "580")
pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the look-alike wheels are for linux-x86_64"
)
USES = pytest.mark.parametrize("use", [("-r", "pins.txt"), ("torch", "-c", "pins.txt")], ids=["-r", "-c"])


@pytest.fixture
def pins(torch_site, cli):
    assert cli("resolve", "torch", *V100, "-o", "pins.txt").code == 0
    torch_site.add("alpha", "3")
    return Path("pins.txt")


@USES
def test_uv_takes_the_pins(pins, uv, use):
    output = uv("pip", "install", "--dry-run", "--target", "site", *use)
    assert "+ torch==2.90.0+cu126" in output and "+ alpha==2" in output


@USES
def test_pip_takes_the_pins(pins, use):
    command = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install", "--dry-run", "-I"]
    result = subprocess.run([*command, *use], capture_output=True, text=True)
    assert "Would install alpha-2 torch-2.90.0+cu126" in result.stdout, result.stderr


def test_pins_are_kept_until_an_upgrade(pins, resolve):
    assert resolve("-r", pins) == resolve("torch", "-o", pins) == {"torch": "2.90.0+cu126", "alpha": "2"}
    assert resolve("torch", "-o", pins, "--upgrade")["alpha"] == "3"


def test_an_input_is_never_overwritten(torch_site, cli, write):
    write("loose.txt", "torch>=2\n")
    assert "holds more than pins" in cli("resolve", "torch", *V100, "-o", "loose.txt").err
    assert "is also an input" in cli("resolve", "-r", "loose.txt", *V100, "-o", "loose.txt").err
    assert Path("loose.txt").read_text() == "torch>=2\n"


def test_a_login_stays_out(index, cli):
    index.add("alpha", "1")
    assert cli("resolve", "alpha", "-i", index.url.replace("://", "://me:secret@"), "-o", "pins.txt").code == 0
    assert Path("pins.txt").read_text().splitlines()[2:] == [f"--index-url {index.url}", "alpha==1"]


def test_the_tables_make_uv_choose_our_build(torch_site, cli, project, uv, resolve):
    project(["torch"], 'requires-python = ">=3.10"\n')
    uv("lock", "--default-index", torch_site.url)
    assert cli("doctor", "--lock", "uv.lock", *V100).code == 1

    tables = cli("resolve", "-r", "pyproject.toml", *V100, "--format", "uv").out
    assert "uv add torch\n" in tables
    project(["torch"], 'requires-python = ">=3.10"\n' + tables)
    output = uv("sync", "--dry-run", "--default-index", torch_site.url)
    assert "+ torch==2.90.0+cu126" in output and "+ alpha==2" in output
    assert tomli.loads(tables)["tool"]["uv"]["index"][0]["name"] == "pytorch-cu126"
    assert resolve("-r", "pyproject.toml") == {"torch": "2.90.0+cu126", "alpha": "2"}

    uv("lock", "--default-index", torch_site.url)
    assert cli("doctor", "--lock", "uv.lock", *V100, "--json").json["findings"] == []
