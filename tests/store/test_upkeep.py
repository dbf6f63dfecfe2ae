import os
import shutil
import signal
import stat
from pathlib import Path

from gpuresolve.fetch.cache.upkeep import prune
from gpuresolve.installer.wheels import install
from support.environments import context_with, empty_venv, finish, package, plan_of, snapshot, start


def entries(context):
    return {path.name for path in (context.cache_dir / "wheels").iterdir()}


def test_prune_keeps_what_an_environment_links_to(cli, context):
    used, unused = package("used"), package("unused", files={"unused.py": "#" * 50_000})
    install(plan_of(used), empty_venv("one"), context)
    install(plan_of(unused), empty_venv("two"), context)
    shutil.rmtree("two")
    before = snapshot("one")
    assert cli("cache", "dir").out == f"{context.cache_dir}\n"
    assert "unpacked wheels" in cli("cache", "info").out
    assert cli("cache", "prune").out == "Freed 51 kB\n"
    assert entries(context) == {used.file.sha256}
    assert cli("cache", "prune", "--all").code == 0
    assert cli("cache", "info", "--json").json["size"] == 0
    assert snapshot("one") == before


def test_a_cache_that_does_not_exist_is_empty_and_stays_so(cli, context):
    assert cli("cache", "prune").out == "Freed 0 kB\n"
    assert cli("cache", "info").out == f"{context.cache_dir} holds 0 kB\n"
    assert not context.cache_dir.exists()


def test_prune_deletes_nothing_of_anyone_else(cli):
    for name in ("wheels/mine.whl", "files/thesis.tex", "local/bin", "jobs/train.sh", "jobs/run/log", "conda/envs/x"):
        Path("home", name).parent.mkdir(parents=True, exist_ok=True)
        Path("home", name).write_text("precious")
    before = snapshot("home")
    assert cli("cache", "prune", "--all", "--cache-dir", "home").code == 0
    assert before.items() <= snapshot("home").items()


def test_prune_leaves_what_a_running_job_uses(context):
    file = package("demo").file
    (context.cache_dir / "conda" / "pkgs").mkdir(parents=True)
    context.store.unpack_all([file])
    context.store.hold("conda")
    assert prune(context_with(), everything=True).skipped == 2
    assert entries(context) == {file.sha256}
    context.store.close()
    prune(context_with())
    assert not entries(context)
    assert not (context.cache_dir / "conda" / "pkgs").exists()


def killed_after_unpacking(context):
    def work():
        context.store.unpack_all([package("demo").file])
        os.kill(os.getpid(), signal.SIGKILL)

    assert finish(start(work)) == -signal.SIGKILL


def test_a_killed_job_holds_nothing(context):
    killed_after_unpacking(context)
    prune(context)
    assert not entries(context)
    assert not list((context.cache_dir / "jobs").iterdir())


def test_a_job_on_another_host_holds_until_it_falls_silent(context):
    killed_after_unpacking(context)
    (lease,) = (context.cache_dir / "jobs").glob("*.lease")
    assert os.uname().nodename in lease.read_text()
    lease.write_text(lease.read_text().replace(os.uname().nodename, "another-node"))
    assert prune(context).skipped == 1
    os.utime(lease, (5, 5))
    prune(context)
    assert not entries(context)


def test_folders_in_a_group_cache_stay_open_to_the_group(context):
    context.cache_dir.mkdir(parents=True)
    context.cache_dir.chmod(0o2775)
    context.store.unpack_all([package("demo").file])
    modes = {stat.S_IMODE(path.stat().st_mode) for path in context.cache_dir.rglob("*") if path.is_dir()}
    assert modes == {0o2775}
