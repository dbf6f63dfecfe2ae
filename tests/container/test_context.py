"""The build contexts that `container` writes."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tomli

from gpuresolve.commands.container import layers
from support.conda import PYTHON
from support.fleets import (
    BLACKWELL,
    HOPPER,
    PASCAL,
    TURING,
    add_two_builds,
    lend_dependencies,
    on,
    use_channel,
    version_in,
)
from support.wheels import make_wheel

IMAGE = Path("image")


@pytest.fixture(autouse=True)
def fleet(index, monkeypatch, tmp_path):
    add_two_builds(index)
    lend_dependencies(index, monkeypatch)
    monkeypatch.setattr(layers, "OWN_LAYER_BYTES", 1200)


@pytest.fixture
def channel(tmp_path, monkeypatch):
    return use_channel(tmp_path / "channel", monkeypatch)


@pytest.fixture
def container(cli):
    def call(*arguments):
        result = cli("container", *arguments, "-o", IMAGE, "--json")
        assert result.code == 0, result.err
        return result

    return call


def recipe():
    return (IMAGE / "Containerfile").read_text().replace("\\\n", "")


def build(cli):
    """Runs the recipe's gpuresolve commands on this machine, and returns the complaint of each that failed."""
    commands = re.findall(r"^RUN .* sh /mnt/gpuresolve/gpuresolve (.*)", recipe(), re.MULTILINE)
    here = (command.replace("/opt/gpuresolve", str(IMAGE)).replace("/opt/env", "env") for command in commands)
    results = [(command.split()[0], cli(*shlex.split(command))) for command in here]
    assert results[-1][0] == "doctor"
    return {name: result.out + result.err for name, result in results if result.code}


def contents():
    return {path.relative_to(IMAGE).as_posix(): path.read_bytes() for path in IMAGE.rglob("*") if path.is_file()}


def test_the_recipe_installs_layer_by_layer_and_ends_with_doctor(container, cli):
    assert container("torch", *on(PASCAL)).json["base_image"] == f"python:{PYTHON}-slim-bookworm"
    assert re.findall(r"--lock /opt/gpuresolve/(\S+)", recipe()) == ["layers/pylock.01-torch.toml", "pylock.toml"]
    assert "doctor --prefix /opt/env --target driver+580-cuda+13.0-sm+60\n" in recipe()
    assert 'NVIDIA_REQUIRE_CUDA="cuda>=12.0"' in recipe()
    assert 'gpuresolve.gpus="sm+60"' in recipe()
    assert build(cli) == {}
    assert (version_in("env", "torch"), version_in("env", "small")) == ("2.7.1+cu126", "1.0")


def test_a_small_change_touches_only_the_last_lock(container, index):
    container("torch", *on(PASCAL))
    before = contents()
    index.add("small", "2.0")
    index.add("other", "1.0")
    container("torch", "small>=2", "other", *on(PASCAL))
    assert [name for name, data in contents().items() if before[name] != data] == ["pylock.toml"]


def test_the_base_images_libc_and_python_are_the_targets(container, index, channel):
    index.add("compiled", "1.0", tag="cp312-cp312-manylinux_2_28_x86_64")
    index.add("compiled", "2.0", tag="cp312-cp312-manylinux_2_34_x86_64")
    host = "linux-x86_64-glibc+2.17-python+3.9-driver+535-sm+70"
    plan = container("compiled", *on(host), "--base-image", "python:3.12-bullseye").json
    assert plan["targets"] == ["linux-x86_64-glibc+2.31-python+3.12-driver+535-cuda+12.2-sm+70"]
    assert plan["packages"][0]["version"] == "1.0"


def test_an_image_without_python_gets_condas(container, cli, channel):
    result = container("torch", *on(PASCAL), "--base-image", "nvidia/cuda:12.6.3-base-ubuntu22.04")
    assert f"taking Python {PYTHON} from conda" in result.err
    assert 'CONDA_PREFIX="/opt/env"' in recipe()
    assert "carried" in (IMAGE / "gpuresolve").read_text().rpartition("\noffer ")[2]
    shutil.rmtree(channel.folder / "linux-64")
    assert build(cli) == {}
    assert version_in("env", "torch") == "2.7.1+cu126"


def test_a_named_base_image_is_not_dropped_in_silence(container):
    container("small", "--base-image", "python:3.12-bullseye")
    assert "changes" not in container("small", "--base-image", "python:3.11-bullseye").err
    assert "--base-image python:3.11-bullseye keeps the old one" in container("small", "--python", "3.12").err
    assert "base image" not in container("small", "--python", "3.13").err


def test_an_unknown_image_is_assumed_aloud(container):
    assert "assuming that team/base:1 has glibc" in container("small", "--base-image", "team/base:1").err
    assert "assuming" not in container("small", "--base-image=team/base:1", "--glibc=2.28", "--python", PYTHON).err


@pytest.mark.parametrize("name", ["base\nRUN true", "base AS other", "--platform=x", "$(true)"])
def test_an_image_name_cannot_add_to_the_recipe(cli, name):
    result = cli("container", "small", f"--base-image={name}", "-o", IMAGE)
    assert (result.code, "is not an image name" in result.err, IMAGE.exists()) == (2, True, False)


def test_one_image_cannot_serve_pascal_and_blackwell(cli):
    result = cli("container", "torch", *on(PASCAL, TURING, BLACKWELL), "-o", IMAGE, "--json")
    assert result.code == 1
    assert "sm+60" in result.err
    assert "sm+120" in result.err
    (split,) = (way["command"] for way in result.json["ways_out"] if way["summary"].startswith("split"))
    results = [cli(*shlex.split(command)[1:], "--json").json for command in split.split(" && ")]
    assert sorted(result["runtime"] for result in results) == ["cuda+12.6", "cuda+12.8"]
    assert len({result["recipe"] for result in results}) == 2


def test_a_conda_image_built_with_no_gpu_gets_cuda_builds(container, cli, channel):
    container("python", "pytorch", "--backend", "conda", *on(HOPPER))
    assert "FROM debian:bookworm-slim" in recipe()
    assert 'CONDA_OVERRIDE_CUDA="13.0"' in recipe()
    locked = tomli.loads((IMAGE / "pylock.toml").read_text())["tool"]["gpuresolve"]["conda"]
    assert "pytorch-2.10.0-cuda130_mkl_py_0.conda" in [entry["filename"] for entry in locked]
    assert build(cli) == {}


def test_a_cpu_build_that_got_in_fails_the_build(container, cli, index):
    container("torch", *on(PASCAL))
    index.add_torch("2.9.0", "cpu")
    assert cli("resolve", "torch==2.9.0", *on("linux-x86_64"), "--cpu", "-o", IMAGE / "pylock.toml").code == 0
    assert "cpu-build" in build(cli)["doctor"]


def test_local_wheels_go_into_the_context_and_credentials_do_not(container, cli, index):
    make_wheel(Path("house"), "private", "1.0")
    container("private", "small", "-f", "house", "-i", index.url.replace("://", "://me:SECRET@"))
    assert not [name for name, data in contents().items() if b"SECRET" in data]
    assert "--mount=type=bind,source=files/rest,target=/opt/gpuresolve/files/rest" in recipe()
    shutil.rmtree("house")
    assert build(cli) == {}
    assert version_in("env", "private") == "1.0"


def test_a_targets_local_libraries_are_never_used(cli):
    assert cli("container", "cudnn", *on(HOPPER), "--local", "only", "-o", IMAGE).code == 2


def test_an_image_can_be_made_of_a_lock(container, cli, index):
    assert cli("resolve", "torch", *on(PASCAL), "--python", "3.12", "-o", "pylock.toml").code == 0
    index.add("small", "2.0")
    plan = container("-r", "pylock.toml").json
    assert (plan["base_image"], [one["version"] for one in plan["packages"]]) == (
        "python:3.12-slim-bookworm",
        ["1.0", "2.7.1"],
    )


def test_an_apptainer_definition_replaces_a_containerfile(container):
    container("torch", *on(PASCAL))
    container("torch", *on(PASCAL), "--format", "apptainer", "--base-image", "../base.sif")
    assert sorted(path.name for path in IMAGE.glob("[!.]*")) == ["apptainer.def", "gpuresolve", "pylock.toml", "tool"]
    text = (IMAGE / "apptainer.def").read_text()
    assert "Bootstrap: localimage\nFrom: ../base.sif\n" in text
    assert re.findall(r"gpuresolve/gpuresolve (\w+)", text.partition("%post")[2]) == ["install", "doctor", "doctor"]
    assert re.findall(r"^%(\w+)", text, re.MULTILINE)[-2:] == ["runscript", "test"]
    assert "NETRC=/run/secrets/netrc" in text
    assert "export NVIDIA_REQUIRE_CUDA='cuda>=12.0'" in text
    assert json.loads((IMAGE / ".gpuresolve.json").read_text())["format"] == 1


@pytest.mark.parametrize("kind", ["containerfile", "apptainer"])
def test_a_line_break_in_a_lock_does_not_reach_the_recipe(cli, index, kind):
    index.add("demo", "1.0")
    assert cli("resolve", "demo", "--cpu", "--glibc", "2.28", "-o", "pylock.toml").code == 0
    lock = Path("pylock.toml")
    lock.write_text(lock.read_text().replace("[tool.gpuresolve]\n", '[tool.gpuresolve]\nallowed = ["a\\nRUN true"]\n'))
    result = cli("container", "-r", lock, "--format", kind, "-o", IMAGE)
    assert result.code == 2
    assert "container recipe" in result.err
    assert not IMAGE.exists()


@pytest.mark.parametrize("command", ["container", "prefetch"])
def test_a_file_behind_a_token_is_copied_and_the_token_is_not(cli, httpserver, command):
    wheel = make_wheel(Path("wheels"), "demo", "1.0")
    httpserver.expect_request(f"/{wheel.name}", query_string="token=hunter2").respond_with_data(wheel.read_bytes())
    result = cli(command, f"demo @ {httpserver.url_for(wheel.name)}?token=hunter2", "--cpu", "-o", IMAGE)
    assert result.code == 0, result.err
    assert list(IMAGE.rglob(wheel.name))
    assert [path for path in IMAGE.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []


def test_a_neighbour_with_an_invalid_version_does_not_stop_gpuresolve_from_being_carried(container, monkeypatch):
    """Ubuntu's Python has `distro-info 1.1build1`."""
    info = Path("site/distro_info-1.1build1.egg-info")
    info.mkdir(parents=True)
    (info / "PKG-INFO").write_text("Metadata-Version: 1.0\nName: distro-info\nVersion: 1.1build1\n")
    monkeypatch.syspath_prepend("site")
    container("torch", *on(PASCAL))
    assert len(list(IMAGE.glob("tool/*.tar.gz"))) == 1


@pytest.mark.parametrize("switch", ["--cache-mounts", "--no-cache-mounts", "--pin-base", "--no-pin-base"])
def test_a_way_out_repeats_the_switches_that_were_given(cli, switch):
    """Without one, the command would go back to what the folder's earlier recipe has."""
    refusal = cli("container", "torch>=2.8", *on(PASCAL), switch, "-o", IMAGE, "--json").json
    assert {switch in way["command"].split() for way in refusal["ways_out"]} == {True}
