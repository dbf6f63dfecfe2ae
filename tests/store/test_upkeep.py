import os
import shutil
import signal
import stat
from pathlib import Path

from gpuresolve.fetch.cache.upkeep import prune
from support.environments import context_with, empty_venv, finish, install, package, plan_of, snapshot, start


def entries(session):
    return {path.name for path in (session.cache_dir / "wheels").iterdir()}


def test_prune_keeps_what_an_environment_links_to(cli, session):
    used, unused = package("used"), package("unused", files={"unused.py": "#" * 50_000})
    install(plan_of(used), empty_venv("one"), session)
    install(plan_of(unused), empty_venv("two"), session)
    shutil.rmtree("two")
    before = snapshot("one")
    assert cli("cache", "dir").out == f"{session.cache_dir}\n"
    assert "unpacked wheels" in cli("cache", "info").out
    assert cli("cache", "prune").out == "Freed 51 kB\n"
    assert entries(session) == {used.file.sha256}
    assert cli("cache", "prune", "--all").code == 0
    assert cli("cache", "info", "--json").json["size"] == 0
    assert snapshot("one") == before


def test_a_cache_that_does_not_exist_is_empty_and_stays_so(cli, session):
    assert cli("cache", "prune").out == "Freed 0 kB\n"
    assert cli("cache", "info").out == f"{session.cache_dir} holds 0 kB\n"
    assert not session.cache_dir.exists()


def test_prune_deletes_nothing_of_anyone_else(cli):
    for name in ("wheels/mine.whl", "files/thesis.tex", "local/bin", "jobs/train.sh", "jobs/run/log", "conda/envs/x"):
        Path("home", name).parent.mkdir(parents=True, exist_ok=True)
        Path("home", name).write_text("precious")
    before = snapshot("home")
    assert cli("cache", "prune", "--all", "--cache-dir", "home").code == 0
    assert before.items() <= snapshot("home").items()


def test_prune_leaves_what_a_running_job_uses(session):
    file = package("demo").file
    (session.cache_dir / "conda" / "pkgs").mkdir(parents=True)
    session.store.unpack_all([file])
    session.store.hold("conda")
    assert prune(context_with().store, everything=True).skipped == 2
    assert entries(session) == {file.sha256}
    session.store.close()
    prune(context_with().store)
    assert not entries(session)
    assert not (session.cache_dir / "conda" / "pkgs").exists()


def killed_after_unpacking(session):
    def work():
        session.store.unpack_all([package("demo").file])
        os.kill(os.getpid(), signal.SIGKILL)

    assert finish(start(work)) == -signal.SIGKILL


def test_a_killed_job_holds_nothing(session):
    killed_after_unpacking(session)
    prune(session.store)
    assert not entries(session)
    assert not list((session.cache_dir / "jobs").iterdir())


def test_a_job_on_another_host_holds_until_it_falls_silent(session):
    killed_after_unpacking(session)
    (lease,) = (session.cache_dir / "jobs").glob("*.lease")
    assert os.uname().nodename in lease.read_text()
    lease.write_text(lease.read_text().replace(os.uname().nodename, "another-node"))
    assert prune(session.store).skipped == 1
    os.utime(lease, (5, 5))
    prune(session.store)
    assert not entries(session)


def test_folders_in_a_group_cache_stay_open_to_the_group(session):
    session.cache_dir.mkdir(parents=True)
    session.cache_dir.chmod(0o2775)
    session.store.unpack_all([package("demo").file])
    modes = {stat.S_IMODE(path.stat().st_mode) for path in session.cache_dir.rglob("*") if path.is_dir()}
    assert modes == {0o2775}
