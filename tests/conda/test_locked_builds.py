"""A conda lock keeps its builds, and its changes are reported under conda's names."""

from pathlib import Path

import pytest

from support.conda import Channel

OLD, NEW = "linux-x86_64-glibc+2.17", "linux-x86_64-glibc+2.35"


@pytest.fixture
def own(tmp_path, monkeypatch):
    channel = Channel(tmp_path / "own")
    channel.add("tool", "1", depends=["_libgcc_mutex"])
    channel.add("_libgcc_mutex", "1")
    monkeypatch.setenv("GPURESOLVE_CHANNEL", str(channel.publish().folder))
    Path("environment.yml").write_text("dependencies: [tool]")
    return channel


def changed(result):
    assert result.code == 0, result.err
    return [(change["name"], change["new"]) for change in result.json["changes"]["changed"]]


def test_a_new_target_brings_no_rebuilds(cli, own):
    assert cli("lock", "--target", OLD).code == 0
    own.add("_libgcc_mutex", "1", "h0_1", build_number=1)
    own.publish()
    assert changed(cli("lock", "--add-target", NEW, "--json")) == []
    rebuilt = ("_libgcc_mutex", [{"version": "1", "build": "h0_1"}])
    assert changed(cli("lock", "--upgrade", "--json")) == [rebuilt]


def test_a_new_gpu_target_does_not_take_the_cpu_builds_of_the_lock(cli):
    Path("environment.yml").write_text("dependencies: [pytorch]")
    assert cli("lock", "--target", NEW).code == 0
    plans = cli("lock", "--add-target", f"{NEW}-driver+580-sm+90", "--json").json["environments"]
    variants = [package["variant"] for plan in plans for package in plan["packages"] if package["name"] == "pytorch"]
    assert variants[0] == "cpu" and variants[1].startswith("cu1")


def test_resolve_keeps_builds_too(cli, own):
    command = ["resolve", "-r", "environment.yml", "--target", OLD, "-o", "pylock.toml"]
    assert cli(*command).code == 0
    own.add("_libgcc_mutex", "1", "h0_1", build_number=1)
    own.publish()
    assert "h0_1" not in cli(*command).out + Path("pylock.toml").read_text()
    assert "changed _libgcc_mutex 1 (h0_0) -> 1 (h0_1)" in cli(*command, "--upgrade").out


def test_an_older_machine_does_not_move_the_libraries_of_the_others(cli, own):
    own.add("_libgcc_mutex", "2", depends=["__glibc >=2.28"])
    own.publish()
    assert cli("lock", "--target", NEW).code == 0
    for flags in (["--add-target", OLD], []):
        versions = [
            [package["version"] for package in plan["packages"] if package["name"] == "_libgcc_mutex"]
            for plan in cli("lock", *flags, "--json").json["environments"]
        ]
        assert versions == [["2"], ["1"]]
