"""`lock`, `sync`, `uninstall` and `list` on the conda back end."""

from pathlib import Path

import pytest

from support.conda import Channel


@pytest.fixture
def ok(cli):
    def call(*arguments):
        result = cli(*arguments, "--json")
        assert result.code == 0, result.err
        return result.json

    return call


def versions(result):
    return {package["name"]: package["version"] for package in result["packages"]}


def test_sync_and_uninstall_cover_both_parts(environment_file, ok, cli, index, evaluate):
    index.add("plot", "1.0", requires=["numpy"])
    index.add("stray", "1.0")
    environment_file("python=PYTHON", "fitter", "zlib", pip=["plot", "stray"])
    ok("sync", "--cpu")
    Path(".venv/mine.txt").write_text("mine")
    environment_file("python=PYTHON", "fitter", pip=["plot"])
    assert cli("lock", "--check").code == 1
    assert ok("sync")["removed"] == ["stray", "zlib"]
    listed = {package["name"]: package for package in ok("list")["packages"]}
    assert listed.keys() >= {"python", "fitter", "oldstats", "numpy", "plot"} and not listed.keys() & {"stray", "zlib"}
    assert (listed["numpy"]["source"], listed["numpy"]["needed_by"]) == ("conda", ["oldstats", "plot"])
    assert [ok("explain", name, "--cpu")["package"]["kept"] for name in ("plot", "fitter")] == [True, True]
    assert "still needed by" in cli("uninstall", "numpy").err
    assert cli("uninstall", "python").code == 1
    removed = ok("uninstall", "fitter", "plot")["removed"]
    assert [package["name"] for package in removed] == ["fitter", "plot", "numpy", "oldstats"]
    assert not versions(ok("list")).keys() & {"fitter", "plot", "numpy", "oldstats"}
    assert evaluate("sys.version_info[0]", ".venv") == "3" and Path(".venv/mine.txt").exists()


def test_one_lock_gives_the_gpu_and_the_cpu_the_same_release(environment_file, ok):
    environment_file("python=PYTHON", "pytorch")
    locked = ok("lock", "--target", "driver+580-sm+90", "--target", "linux-x86_64")
    assert [(plan["runtime"], versions(plan)["pytorch"]) for plan in locked["environments"]] == [
        ("cuda+13.0", "2.10.0"),
        ("cpu", "2.10.0"),
    ]
    assert ok("lock")["changed"] is False
    assert ok("sync", "--dry-run", "--cpu")["runtime"] == "cpu"
    assert ok("sync", "--dry-run", "--gpu", "H100", "--driver", "580")["runtime"] == "cuda+13.0"


def test_an_upgrade_moves_one_package_and_what_it_must(environment_file, ok):
    environment_file("python=PYTHON", "numpy<2", "boost-trees", "pytorch=2.10")
    ok("lock", "--cpu")
    environment_file("python=PYTHON", "numpy", "boost-trees", "pytorch")
    assert [versions(ok("lock"))[name] for name in ("numpy", "pytorch")] == ["1.26.4", "2.10.0"]
    assert [versions(ok("lock", "-P", "pytorch", "--dry-run"))[name] for name in ("numpy", "pytorch")] == [
        "1.26.4",
        "2.13.0",
    ]
    environment_file("python=PYTHON", "numpy>=2", "boost-trees", "pytorch")
    assert [versions(ok("lock"))[name] for name in ("numpy", "pytorch")] == ["2.3.0", "2.10.0"]


def test_list_judges_a_conda_framework(install, ok):
    install("pytorch", "--target", "driver+580-sm+90")

    def pytorch_on(tag):
        return next(
            package
            for package in ok("list", "--prefix", "env", "--target", tag)["packages"]
            if package["name"] == "pytorch"
        )

    assert (pytorch_on("driver+580-sm+90")["variant"], pytorch_on("driver+580-sm+90")["fits"]) == ("cu130", True)
    assert pytorch_on("driver+535-sm+70")["fits"] is False


@pytest.mark.parametrize("command", [["lock"], ["resolve", "-o", "pylock.toml"], ["prefetch", "-o", "bundle"]])
@pytest.mark.parametrize(("locked", "offered"), [("2026c", "2026c 2027a"), ("9d", "9d 9e"), ("2025b", "2026a")])
def test_locked_versions_stay_beside_an_oddly_spelled_or_withdrawn_one(ok, tmp_path, command, locked, offered):
    def run(python_versions, zone_versions):
        channel = Channel(tmp_path / f"channel-{len(python_versions)}")
        for version in zone_versions:
            channel.add("zones", version)
        channel.add("tool", "1.0", depends=["python", "zones"])
        for version in python_versions:
            channel.add("python", version)
        result = ok(*command, "tool", "--backend", "conda", "--cpu", "--channel", str(channel.publish().folder))
        return versions(result.get("environments", [result])[0])

    run(["3.8.1"], [locked])
    assert run(["3.8.1", "3.9.2"], offered.split()) == {"tool": "1.0", "python": "3.8.1", "zones": offered.split()[0]}


def test_messages_suit_a_prefix_without_python(install, cli):
    assert "gpuresolve run --prefix env -- COMMAND" in install("zlib").out
    assert "Removing 1 conda package" in cli("uninstall", "zlib", "--prefix", "env").err


def test_another_gpu_moves_only_the_builds_that_do_not_fit(environment_file, ok):
    environment_file("python=PYTHON", "numpy<2", "pytorch")
    newest = versions(ok("lock", "--target", "driver+580-sm+90"))["pytorch"]
    environment_file("python=PYTHON", "numpy", "pytorch")
    moved = versions(ok("lock", "--target", "driver+535-sm+70"))
    assert (moved["pytorch"] != newest, moved["numpy"]) == (True, "1.26.4")


def test_another_cuda_major_moves_only_what_is_built_for_cuda(ok, tmp_path):
    channel = Channel(tmp_path / "channel")
    for number, release in enumerate(("12.9", "13.0"), 1):
        channel.add("cuda-version", release, constrains=[f"__cuda >={release[:2]}"])
        channel.add("headers", release, depends=[f"cuda-version {release}.*"])
        channel.add("tool", str(number))
    flags = ("headers", "--backend", "conda", "--channel", str(channel.publish().folder))
    assert versions(ok("lock", "tool=1", *flags, "--target", "driver+580-sm+90"))["headers"] == "13.0"
    moved = versions(ok("lock", "tool", *flags, "--target", "driver+535-sm+70"))
    assert (moved["headers"], moved["tool"]) == ("12.9", "1")
