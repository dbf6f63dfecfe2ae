"""Bundles of conda packages, of source code, and with a Python."""

import shutil
from pathlib import Path

import pytest

from gpuresolve.model.detection import Detection
from support.conda import PYTHON
from support.fleets import on, use_channel, version_in
from support.plans import target
from support.projects import make_project, make_sdist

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
    monkeypatch.setattr("gpuresolve.host.targets.detect", lambda *_, **__: Detection(target()))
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


def test_compiled_sources_are_refused(cli, index, tmp_path):
    project = make_project(tmp_path / "project", "mine", "2.0", tag="py3-none-linux_x86_64")
    result = cli("prefetch", project, "-o", "bundle")
    assert (result.code, "mine 2.0 cannot be built ahead" in result.err, Path("bundle").exists()) == (1, True, False)
