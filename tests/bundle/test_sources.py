"""Bundles of conda packages, of source code, and with a Python."""

import gzip
import json
import lzma
import shutil
from pathlib import Path

import pytest

from gpuresolve.commands.bundle.manifest import Manifest
from gpuresolve.host.detect.machine import HostDetector
from support.conda import PYTHON
from support.fleets import on, use_channel, version_in
from support.plans import target
from support.projects import calls, make_project, make_sdist

VOLTA = "driver+580-sm+70"


@pytest.fixture
def channel(tmp_path, monkeypatch):
    return use_channel(tmp_path / "channel", monkeypatch)


def test_a_login_node_gathers_cuda_builds_for_offline_nodes(cli, channel, index):
    index.add("small", "1.0", requires=["torch"])
    Path("environment.yml").write_text("dependencies:\n- pytorch\n- libtorch=*=cuda12*\n- pip:\n  - small\n")
    result = cli("prefetch", "-r", "environment.yml", *on(VOLTA), "-o", "bundle", "--no-cache")
    assert result.code == 0, result.err
    shutil.rmtree(channel.folder / "linux-64")
    Path("bundle").rename("moved")

    (wheel,) = Path("moved/wheels").iterdir()
    intact = wheel.read_bytes()
    wheel.write_bytes(intact[::-1])
    damaged = cli("install", "--from", "moved", "--prefix", "env", *on(VOLTA))
    assert (damaged.code, wheel.name in damaged.err, Path("env").exists()) == (3, True, False)

    wheel.write_bytes(intact)
    result = cli("install", "--from", "moved", "--prefix", "env", *on(VOLTA))
    assert result.code == 0, result.err
    assert (version_in("env", "torch"), version_in("env", "small")) == ("2.8.0", "1.0")
    assert list(Path("env/conda-meta").glob("pytorch-2.8.0-cuda121*"))


def test_a_login_node_with_no_target_gets_no_cpu_bundle(cli, channel, monkeypatch):
    monkeypatch.setattr(HostDetector, "host_target", lambda *_, **__: target())
    monkeypatch.setattr("gpuresolve.host.targets._sign_of_gpus_elsewhere", lambda: None)
    result = cli("prefetch", "pytorch", "--backend", "conda", "-o", "bundle")
    assert (result.code, "--target" in result.err, Path("bundle").exists()) == (2, True, False)


def test_a_carried_python_goes_into_the_environment(cli, channel, index):
    index.add("small", "1.0")
    assert cli("prefetch", "small", "--with-python", "-o", "bundle", "--no-cache").code == 0
    shutil.rmtree(channel.folder / "linux-64")
    assert cli("install", "--from", "bundle", "--prefix", "env").code == 0
    shutil.rmtree("bundle")
    assert version_in("env", "small") == "1.0"
    assert list(Path("env/conda-meta").glob(f"python-{PYTHON}.*"))


def test_pure_python_sources_are_built_ahead(cli, index, tmp_path):
    index.add_file(make_sdist(tmp_path / "sources", "packed", "1.0"), "packed")
    project = make_project(tmp_path / "project", "mine", "2.0", requires=["packed"])
    result = cli("prefetch", "-e", project, "-o", "bundle", "--no-cache")
    assert result.code == 0, result.err
    assert sorted(path.name for path in Path("bundle/wheels").iterdir()) == [
        "mine-2.0-py3-none-any.whl",
        "packed-1.0-py3-none-any.whl",
    ]
    assert "project" not in Path("bundle/pylock.toml").read_text().partition("[tool.gpuresolve]")[0]


def test_a_compiled_folder_that_cannot_be_packed_is_refused(cli, index, tmp_path):
    project = make_project(tmp_path / "project", "mine", "2.0", tag="py3-none-linux_x86_64")
    result = cli("prefetch", project, "-o", "bundle")
    assert (result.code, "mine 2.0 cannot be built ahead" in result.err, Path("bundle").exists()) == (1, True, False)


def test_compiled_sources_travel_with_their_build_tools_and_are_built_on_the_node(cli, index, tmp_path):
    for name in ("declared", "late", "small"):
        index.add(name, "1.0")
    tools = {"tools": ["declared", "absent; sys_platform == 'aix'"], "late_tools": ["late"]}
    files = {"native.pyx": ""}
    sdist = make_sdist(tmp_path / "sources", "native", "1.0", files=files, **tools)
    index.add_file(sdist, "native")
    result = cli("prefetch", "native", "-o", "bundle", "--no-cache")
    assert (result.code, "native 1.0 will be built on the node" in result.err) == (0, True), result.err
    assert "native wheel" not in calls()
    result = cli("prefetch", "--add", "small", "-o", "bundle", "--no-cache")
    assert result.code == 0, result.err
    Path("bundle").rename("moved")
    manifest = json.loads(Path("moved/bundle.json").read_text())
    carried = sorted(manifest["environments"][0]["build_tools"])
    assert (manifest["format"], [Path(name).name.split("-")[0] for name in carried]) == (2, ["declared", "late"])

    tool = Path("moved", carried[0])
    intact = tool.read_bytes()
    tool.write_bytes(intact[::-1])
    damaged = cli("install", "--from", "moved", "--prefix", "env")
    assert (damaged.code, tool.name in damaged.err, Path("env").exists()) == (3, True, False)

    tool.write_bytes(intact)
    result = cli("install", "--from", "moved", "--prefix", "env")
    assert result.code == 0, result.err
    assert "native wheel" in calls() and list(Path("env").rglob("native-1.0.dist-info"))
    assert not list(Path("env").rglob("declared*"))

    assert cli("prefetch", "small", "-o", "moved").code == 0
    assert json.loads(Path("moved/bundle.json").read_text())["format"] == 1
    assert not (Path("moved/sources").exists() or Path("moved/build-tools").exists())


def test_format_2_of_the_manifest_opens():
    offer = {"lock": "pylock.toml", "targets": ["linux-x86_64"], "build_tools": {"build-tools/a.whl": "0" * 64}}
    Path("bundle.json").write_text(json.dumps({"format": 2, "environments": [offer]}))
    assert Manifest.load(Path("bundle.json")).environments[0].build_tools == offer["build_tools"]


@pytest.mark.parametrize(("suffix", "compress"), [(".tar.xz", lzma.compress), (".tar", bytes)])
def test_a_bundle_owns_every_kind_of_source_archive(cli, index, tmp_path, suffix, compress):
    index.add("small", "1.0")
    sdist = make_sdist(tmp_path / "sources", "native", "1.0", files={"native.pyx": ""})
    archive = Path(f"native-1.0{suffix}")
    archive.write_bytes(compress(gzip.decompress(sdist.read_bytes())))
    for wanted in (f"./{archive}", f"./{archive}", "small"):
        result = cli("prefetch", wanted, "-o", "bundle")
        assert result.code == 0, result.err
        assert Path("bundle/sources", archive).exists() == (wanted != "small")
