"""Real small disks and real other users, which need root."""

import dataclasses
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from gpuresolve.fetch.cache.upkeep import prune
from gpuresolve.host.environment import Environment
from gpuresolve.host.interpreter import inspect_python
from gpuresolve.installer.locking import locked
from gpuresolve.util.errors import Fault
from support.environments import (
    HERE,
    context_with,
    empty_venv,
    finish,
    install,
    package,
    plan_of,
    snapshot,
    start,
    versions,
)

pytestmark = [pytest.mark.system, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk, leaving=0):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as stream:
        stream.write(bytes(shutil.disk_usage(disk).free - leaving))


def demo(version):
    return plan_of(package("demo", version, files={f"demo/{n}.py": version * 100 for n in range(40)}))


@pytest.mark.parametrize("place", ["cache", "prefix", "both"])
def test_a_disk_that_fills_at_any_point_leaves_the_environment_whole(small_disk, place):
    env = empty_venv("env" if place == "cache" else small_disk / "env")
    session = context_with(cache_dir=Path("cache") if place == "prefix" else small_disk / "cache")
    install(demo("1"), env, session)
    old, upgrade = snapshot(env.prefix), demo("2")
    for blocks in range(0, 200, 3):
        fill(small_disk, leaving=blocks * 4096)
        try:
            install(upgrade, env, session)
            break
        except Fault as error:
            assert "space" in str(error) and str(small_disk) in str(error)
        assert snapshot(env.prefix) == old
        (small_disk / "filler").unlink()
    assert blocks > 30
    assert versions(env) == {"demo": "2"}


def test_prune_works_on_a_full_disk(small_disk, monkeypatch):
    monkeypatch.setattr("gpuresolve.fetch.cache.digests._SETTLED_SECONDS", -9)
    session = context_with(cache_dir=small_disk / "cache")
    session.store.unpack_all([demo(version).packages[0].file for version in "123"])
    session.store.close()
    fill(small_disk)
    prune(session.store)
    assert not list((session.cache_dir / "wheels").iterdir())


def test_two_users_share_a_group_cache_and_a_read_only_source(monkeypatch):
    python = Path("/usr/bin/python3")
    if not python.exists():
        pytest.skip("needs a Python that every user can run")
    target = dataclasses.replace(HERE, python=inspect_python(python).version)
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        os.chown(".", 0, 4000)
        os.chmod(".", 0o2775)
        plan = plan_of(package("demo"), target=target)
        session = context_with(cache_dir=Path("cache"))
        os.chmod("wheels", 0o555)
        # The other users may be unable to read this Python's modules, so all are loaded first.
        install(plan, Environment(Path("first")), context_with(cache_dir=Path("own")), python=python)
        assert session.rules

        def as_user(user, work):
            def switched():
                os.setgroups([4000])
                os.setgid(user)
                os.setuid(user)
                work()

            assert finish(start(switched)) == 0

        def installing(name):
            return lambda: install(plan, Environment(Path(name)), session, python=python)

        as_user(4001, installing("one"))
        as_user(4002, installing("two"))
        assert snapshot(Environment(Path("one")).site_packages / "demo") == {"__init__.py": b"__version__ = '1.0'\n"}
        (Environment(Path("one")).site_packages / "demo/__init__.py").write_text("edited")
        as_user(4002, installing("three"))
        for name in ("two", "three"):
            assert "edited" not in (Environment(Path(name)).site_packages / "demo/__init__.py").read_text()
        as_user(4001, lambda: prune(session.store, everything=True))
        assert not list(Path("cache/wheels").iterdir()) and not list(Path("cache/jobs").iterdir())


def test_a_lock_left_on_another_host_expires():
    """It takes the 30 seconds of a lease."""
    env, session = empty_venv(), context_with()

    def die_holding_it():
        with locked(env, session.reporter):
            os._exit(0)

    finish(start(die_holding_it))
    lock = env.prefix / ".gpuresolve-lock"
    lock.write_text(lock.read_text().replace(os.uname().nodename, "another-node"))
    assert install(demo("1"), env, session)
    assert "waiting for another install" in session.reporter.heard[0]
