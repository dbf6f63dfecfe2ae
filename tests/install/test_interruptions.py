"""An install is stopped at each of its steps, and many run at once."""

import errno
import itertools
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest

from gpuresolve.fetch.cache.upkeep import prune
from gpuresolve.host.environment import Environment
from gpuresolve.installer.locking import locked
from gpuresolve.model.plan import Package
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.reporter import Reporter
from support.environments import context_with, empty_venv, finish, install, package, plan_of, snapshot, start, versions
from support.faulty import FaultyServer


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def fill_the_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def stopped_at(step, stop, work):
    """Run `work` in a child that calls `stop` just before its rename or link of that number."""
    steps = itertools.count()

    def watch(event, arguments):
        if event in ("os.rename", "os.link") and next(steps) == step:
            stop()

    def watched():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(watch)
        work()

    return finish(start(watched))


def recover(env):
    with locked(Environment(env.prefix), Reporter()):
        return snapshot_without_lock(env)


def snapshot_without_lock(env):
    return {path: data for path, data in snapshot(env.prefix).items() if path != ".gpuresolve-lock"}


@pytest.mark.parametrize(("stop", "code"), [(kill, -signal.SIGKILL), (press_ctrl_c, 130), (fill_the_disk, 3)])
def test_an_upgrade_stopped_at_any_step_leaves_the_old_or_the_new(session, stop, code):
    env, upgrade = empty_venv(), plan_of(package("demo", "2.0", files={"demo/new/a.py": "", "demo/b.py": "2"}))
    install(plan_of(package("demo", files={"demo/old/a.py": "", "demo/b.py": "1"})), env, session)
    shutil.copytree("env", "before", symlinks=True)
    old = snapshot("env")
    install(upgrade, env, session)
    new = snapshot("env")
    for step in itertools.count():
        shutil.rmtree("env")
        shutil.rmtree(session.cache_dir)
        shutil.copytree("before", "env", symlinks=True)
        ended = stopped_at(step, stop, lambda: install(upgrade, env, session))
        if ended == 0:
            break
        assert ended == code
        assert (recover(env) if stop is kill else snapshot("env")) in (old, new)
        if stop is kill:
            install(upgrade, env, session)
            assert snapshot("env") == new
    assert step > 12


def test_a_kill_during_recovery_is_recovered_too(session):
    env = empty_venv()
    install(plan_of(package("demo")), env, session)
    old, upgrade = snapshot("env"), plan_of(package("demo", "2.0"))

    def kill_before_the_last_rename():
        sys.addaudithook(lambda event, names: event == "os.rename" and str(names[1]).endswith("done.json") and kill())
        install(upgrade, env, session)

    assert finish(start(kill_before_the_last_rename)) == -signal.SIGKILL
    assert env.is_interrupted
    kills = 0
    while stopped_at(2, kill, lambda: recover(env)):
        kills += 1
    assert kills > 2
    assert snapshot("env") == old


def test_a_half_made_environment_is_made_again(session):
    env, plan = Environment(Path("env")), plan_of(package("demo"))

    def kill_when_only_the_interpreter_is_there():
        sys.addaudithook(lambda event, names: event == "os.rename" and str(names[1]).endswith("env/lib") and kill())
        install(plan, env, session)

    assert finish(start(kill_when_only_the_interpreter_is_there)) == -signal.SIGKILL
    assert env.python
    assert install(plan, env, session).created
    assert versions(env).keys() == {"demo", "pip"}


def journal(env, text):
    work = env.prefix / ".gpuresolve-work-1"
    (work / "old").mkdir(parents=True)
    (work / "old/0").write_text("taken out")
    (work / "journal.json").write_text(text)


def test_a_journal_of_format_1_is_undone():
    journal(env := empty_venv(), '{"format": 1, "moves": [["bin/tool", ".gpuresolve-work-1/old/0"]]}')
    assert recover(env)["bin/tool"] == b"taken out"


@pytest.mark.parametrize(
    "text", ["{", '{"format": 3, "moves": []}', '{"format": 1, "moves": [["../out", ".gpuresolve-work-1/old/0"]]}']
)
def test_a_journal_that_cannot_be_followed_loses_nothing(text):
    journal(env := empty_venv(), text)
    with pytest.raises((Fault, BadInput), match=r"journal\.json"):
        recover(env)
    assert (env.prefix / ".gpuresolve-work-1/old/0").exists()


@pytest.fixture
def served():
    """A server, and a plan of its wheels."""
    with FaultyServer() as server:
        local = [package(f"p{n}", files={f"p{n}/{m}.py": "" for m in range(10)}).file for n in range(3)]
        files = [server.offer(file.filename, Path("wheels", file.filename).read_bytes()) for file in local]
        yield server, plan_of(*(Package(file.filename[:2], "1.0", file=file) for file in files))


def test_ctrl_c_does_not_wait_for_a_stalled_server(served):
    (server, plan), env = served, empty_venv()
    server.faults, before = ["stall"], snapshot("env")

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        install(plan, env, context_with(timeout=3600))

    child = start(work)
    assert server.stalled.wait(20)
    os.kill(child, signal.SIGINT)
    assert finish(child) == 130
    assert snapshot("env") == before
    assert len(install(plan, env, context_with()).added) == 3


def install_all(plan, environments):
    children = [start(lambda env=env: install(plan, env, context_with())) for env in environments]
    assert [finish(child) for child in children] == [0] * len(children)


def test_16_installs_on_one_cache_download_once_and_give_the_same_files(served):
    server, plan = served
    environments = [empty_venv(f"env{n}") for n in range(16)]
    install_all(plan, environments)
    assert len(server.requests) == 3
    assert len(versions(environments[0])) == 3
    assert all(snapshot(env.site_packages) == snapshot(environments[0].site_packages) for env in environments)


def test_16_installs_into_one_new_prefix(served):
    env = Environment(Path("env"))
    install_all(served[1], [env] * 16)
    assert versions(env).keys() == {"p0", "p1", "p2", "pip"}
    assert not list(env.prefix.glob(".gpuresolve*"))


def test_installs_survive_constant_pruning(served):
    def prune_until_told():
        while not Path("enough").exists():
            prune(context_with().store, everything=True)

    pruner = start(prune_until_told)
    try:
        for turn in range(3):
            install_all(served[1], environments := [empty_venv(f"env{turn}{n}") for n in range(3)])
            assert all(len(list(env.site_packages.glob("p?/*.py"))) == 30 for env in environments)
    finally:
        Path("enough").touch()
    assert finish(pruner) == 0
