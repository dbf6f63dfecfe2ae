"""`sync`, `uninstall`, `list` and `explain` on a virtual environment."""

from pathlib import Path

import pytest

from support.environments import snapshot


@pytest.fixture(autouse=True)
def packages(index):
    index.add("app", "1.0", requires=["shared", "private", "turbo; extra == 'fast'"], extras=["fast"])
    index.add("tool", "1.0", requires=["shared"])
    index.add("private", "1.0", requires=["cycle"])
    index.add("cycle", "1.0", requires=["private"])
    for name in ("shared", "turbo", "stray"):
        index.add(name, "1.0")


def site():
    return next(Path(".venv").glob("lib/python3*/site-packages"))


def test_sync_removes_what_install_leaves(project, ok, installed):
    project("tool")
    ok("install", "stray")
    (site() / "stray" / "notes.txt").write_text("mine")
    ok("lock")
    assert "not in the lock, and left installed: stray" in ok("install", "--lock", "pylock.toml").err
    before = snapshot(Path(".venv"))
    assert ok("sync", "--dry-run", "--json").json["removed"] == ["stray"]
    assert snapshot(Path(".venv")) == before
    ok("sync")
    assert installed() == {"tool-1.0", "shared-1.0"}
    assert (site() / "stray" / "notes.txt").read_text() == "mine" and (site() / "pip").is_dir()
    assert "Nothing to change" in ok("sync").out


def test_a_sync_that_fails_removes_nothing(project, cli, ok, index):
    ok("install", "stray")
    project("tool")
    ok("lock")
    index.entries = [entry for entry in index.entries if entry.project != "shared"]
    before = snapshot(Path(".venv"))
    assert cli("sync", "--no-cache").code == 3
    assert snapshot(Path(".venv")) == before


def test_locked_and_frozen_leave_a_stale_lock_alone(project, cli, ok):
    project("stray")
    assert (cli("sync", "--locked").code, cli("sync", "--frozen").code) == (1, 2)
    ok("lock")
    project("tool")
    assert cli("sync", "--locked").code == 1
    assert [package["name"] for package in ok("sync", "--frozen", "--dry-run", "--json").json["packages"]] == ["stray"]


def test_uninstall_takes_only_what_nothing_else_needs(cli, ok, installed):
    ok("install", "app[fast]", "tool")
    refused = cli("uninstall", "shared", "--json")
    assert refused.json["error"] == "shared 1.0 is still needed by app 1.0, tool 1.0"
    assert refused.json["ways_out"][0]["command"] == "gpuresolve uninstall shared app tool"
    assert cli("uninstall", "pip").code == 1
    assert "did you mean tool?" in ok("uninstall", "tol").err
    planned = ok("uninstall", "app", "--dry-run", "--json").json
    assert [package["name"] for package in planned["removed"]] == ["app", "cycle", "private", "turbo"]
    assert len(installed()) == 6
    ok("uninstall", "app")
    assert installed() == {"tool-1.0", "shared-1.0"}
    assert "still needed by tool" in ok("uninstall", "shared", "--force").err
    assert installed() == {"tool-1.0"}


def test_a_dependency_that_was_later_asked_for_stays(ok, installed):
    ok("install", "tool")
    ok("install", "shared")
    assert "keeping shared" in ok("uninstall", "tool").err
    assert installed() == {"shared-1.0"}


def test_list_shows_the_tree_and_runs_nothing(ok):
    ok("install", "app", "tool")
    python = Path(".venv/bin/python")
    python.unlink()
    python.write_text("#!/bin/sh\ntouch ran\n")
    python.chmod(0o755)
    rows = [line.split(" 1.0")[0].rstrip() for line in ok("list", "--tree").out.splitlines() if " 1.0" in line]
    assert rows == ["  app", "    private", "      cycle", "        private (*)", "    shared", "  tool", "    shared"]
    assert not Path("ran").exists()


def test_list_says_whether_a_build_fits(world, ok):
    ok("install", "torch", "--target", "driver+595-sm+90")

    def torch_on(tag):
        return next(
            entry for entry in ok("list", "--json", "--target", tag).json["packages"] if entry["name"] == "torch"
        )

    assert (torch_on("driver+595-sm+90")["variant"], torch_on("driver+595-sm+90")["fits"]) == ("cu132", True)
    unfit = torch_on("driver+535-sm+70")
    assert unfit["fits"] is False and unfit["problems"] and unfit["size"] > 0


def test_explain_speaks_of_the_installed_release(ok, index):
    ok("install", "tool")
    index.add("tool", "2.0")
    explanation = ok("explain", "tool", "--json", "--no-cache").json
    assert explanation["package"]["version"] == "1.0" and "It is installed already." in explanation["why"]
    assert "tool 1.0 is installed in" in ok("explain", "tool>=2", "--no-cache").out


def test_uninstall_reads_the_invalid_specifiers_that_install_accepts(cli, ok, index):
    index.add("old", "1.0", requires=["shared>=0.9.*"])
    ok("install", "old")
    assert cli("uninstall", "shared").code == 1
