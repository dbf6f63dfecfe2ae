"""A lock's files are taken from the places that the user names."""

import shutil
from pathlib import Path

import pytest

from support.fleets import use_channel, version_in
from support.index import serve


@pytest.fixture
def wheel(cli, index):
    """A copy, in `links`, of the one wheel of pylock.toml."""
    index.add("small", "1.0")
    assert cli("resolve", "small", "-o", "pylock.toml", "--no-cache").code == 0
    index.requests.clear()
    Path("links").mkdir()
    return Path(shutil.copy(index.entries[0].path, "links"))


def install(cli, *options):
    return cli("install", "--lock", "pylock.toml", "--prefix", "env", "--no-cache", *options)


@pytest.mark.parametrize("options", [["--no-index"], ["--offline"], []])
@pytest.mark.parametrize("foreign", [False, True])
def test_find_links_comes_first(cli, index, wheel, options, foreign):
    if foreign:
        Path("pylock.toml").write_text(Path("pylock.toml").read_text().replace("tool.gpuresolve", "tool.another"))
    result = install(cli, "-f", "links", *options)
    assert (result.code, index.requests, version_in("env", "small")) == (0, [], "1.0")
    assert install(cli, "--no-index").code == 0


def test_other_bytes_under_the_name_are_not_taken(cli, index, wheel):
    wheel.write_bytes(wheel.read_bytes()[::-1])
    refused = install(cli, "-f", "links", "--no-index")
    assert (refused.code, "SHA-256" in refused.err, index.requests) == (3, True, [])
    assert "using the lock's own address" in install(cli, "-f", "links").err
    assert version_in("env", "small") == "1.0"


def test_no_index_forbids_the_locked_address(cli, index, wheel):
    result = install(cli, "--no-index")
    assert (result.code, wheel.name in result.err, index.requests) == (3, True, [])


def test_a_named_index_is_a_mirror(cli, index, wheel, tmp_path):
    with serve(tmp_path / "mirror") as mirror:
        mirror.add_file(wheel.absolute(), "small")
        assert (install(cli, "--index-url", mirror.url).code, index.requests) == (0, [])


@pytest.mark.parametrize("option", ["--channel", "--find-links"])
def test_conda_packages_come_from_a_copy_of_the_channel(cli, tmp_path, monkeypatch, option):
    use_channel(tmp_path / "channel", monkeypatch)
    assert cli("resolve", "python", "--backend", "conda", "-o", "pylock.toml", "--no-cache").code == 0
    monkeypatch.delenv("GPURESOLVE_VARIANT_INDEX")
    Path("channel").rename("copy")
    result = install(cli, option, "./copy", "--offline")
    assert (result.code, Path("env/bin/python").exists()) == (0, True), result.err


def test_a_place_that_cannot_be_searched_leaves_the_locked_address(cli, wheel):
    assert install(cli, "-f", "absent", "--no-index").code == 2
    result = install(cli, "-f", "absent")
    assert (result.code, "absent does not exist; using the lock's own addresses" in result.err) == (0, True)
