"""Rollbacks that lose nothing, reinstalling, and prefixes that need quoting."""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuresolve.fetch.cache import unpack
from gpuresolve.host.environment import Environment
from gpuresolve.installer import transaction
from gpuresolve.installer.locking import locked
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.reporter import Reporter
from support.environments import empty_venv, finish, install, output_of, package, plan_of, snapshot, start


def is_last_rename(event, arguments):
    return event == "os.rename" and str(arguments[1]).endswith("done.json")


def test_a_file_saved_after_a_kill_survives_the_rollback(session):
    env = empty_venv()
    before = snapshot(env.site_packages)

    def killed():
        sys.addaudithook(lambda *event: is_last_rename(*event) and os.kill(os.getpid(), signal.SIGKILL))
        install(plan_of(package("demo")), env, session)

    assert finish(start(killed)) == -signal.SIGKILL
    (env.site_packages / "demo/model.ckpt").write_text("mine")
    with locked(env, Reporter()):
        assert snapshot(env.site_packages) == before | {"demo": True, "demo/model.ckpt": b"mine"}


def test_a_journal_of_format_2_is_undone():
    env = empty_venv()
    for folder in ("env/data", "env/.gpuresolve-work-1/new"):
        os.makedirs(folder)
    for name in ("ours", "mine"):
        Path("env/data", name).touch()
    Path("env/.gpuresolve-work-1/journal.json").write_text(
        '{"format": 2, "moves": [[".gpuresolve-work-1/new/data", "data"]], "files": ["data/ours"]}'
    )
    with locked(env, Reporter()):
        assert os.listdir("env/data") == ["mine"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_further_signals_do_not_interrupt_a_rollback(session, number):
    env = empty_venv()
    install(plan_of(package("demo")), env, session)
    before, pressed = snapshot("env"), []

    def press_again_and_again(event, arguments):
        if is_last_rename(event, arguments) or (pressed and event == "os.rename" and "-work-" in str(arguments)):
            pressed.append(event)
            signal.raise_signal(number)

    def interrupted():
        signal.signal(number, signal.default_int_handler)
        sys.addaudithook(press_again_and_again)
        install(plan_of(package("demo", "2.0")), env, session)

    assert finish(start(interrupted)) == 130
    assert snapshot("env") == before


def test_files_and_journal_are_flushed_before_the_first_rename_and_the_renames_before_the_end(session, monkeypatch):
    env, flushes = empty_venv(), []

    def note(kind):
        journals = [file.name for file in env.prefix.glob(".gpuresolve-work-*/*.json")]
        flushes.append((kind, journals, (env.site_packages / "demo").exists()))

    monkeypatch.setattr(transaction, "flush_filesystem", lambda _: note("all"))
    monkeypatch.setattr(transaction, "flush_folders", lambda _: note("folders"))
    install(plan_of(package("demo")), env, session)
    assert flushes == [
        ("all", [], False),
        ("folders", ["journal.json"], False),
        ("folders", ["journal.json"], True),
        ("folders", ["done.json"], True),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has syncfs")
@pytest.mark.parametrize("is_large", [False, True])
def test_a_lost_write_fails_the_install_and_its_wheel_is_unpacked_again(session, monkeypatch, is_large):
    env, plan = empty_venv(), plan_of(package("demo", files={"demo/data": "right"}))
    before, reported = snapshot("env"), threading.Event()

    def syncfs(descriptor):
        """As in Linux, only the first flush hears of the loss. In a large install, that is one in the background."""
        if reported.is_set() or (is_large and threading.current_thread() is threading.main_thread()):
            return 0
        (file,) = session.store.folder.glob("wheels/*/purelib/demo/data")
        status = file.stat()
        file.write_bytes(bytes(status.st_size))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        reported.set()
        ctypes.set_errno(errno.ENOSPC)
        return -1

    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: SimpleNamespace(syncfs=syncfs))
    monkeypatch.setattr(unpack, "_MUCH", 0 if is_large else unpack._MUCH)
    with pytest.raises(Fault, match="No space left on device"):
        install(plan, env, session)
    assert snapshot("env") == before
    install(plan, env, session)
    assert (env.site_packages / "demo/data").read_text() == "right"


def test_a_record_cannot_remove_the_interpreter(session):
    env = empty_venv()
    (env.site_packages / "door").symlink_to("../../../bin")
    (env.site_packages.parent / "os.py").touch()
    before = snapshot("env")
    install(plan_of(package("demo")), env, session)
    paths = [
        "../../../bin/python",
        "../../../pyvenv.cfg",
        "../../../lib64",
        "door/python3",
        "door/activate",
        "../os.py",
    ]
    with (env.site_packages / "demo-1.0.dist-info/RECORD").open("a") as record:
        record.writelines(f"{path},,\n" for path in paths)
    install(plan_of(removed=("demo",)), env, session)
    assert snapshot("env") == before


@pytest.mark.parametrize("source", [("app", "--cpu"), ("--lock", "pylock.toml"), ("--from", "bundle")])
def test_reinstall_mends_an_environment_even_if_size_and_time_hide_the_edit(cli, index, source):
    index.add("app", "1.0", requires=["demo"])
    index.add("demo", "1.0")
    site = empty_venv().site_packages
    assert cli("resolve", "app", "--cpu", "-o", "pylock.toml").code == 0
    assert cli("prefetch", "app", "--cpu", "-o", "bundle").code == 0
    assert cli("install", *source, "--prefix", "env").code == 0
    index.add("demo", "2.0")
    before, edited = snapshot("env"), site / "demo/__init__.py"
    status = edited.stat()
    edited.write_bytes(edited.read_bytes().upper())
    os.utime(edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    (site / "app-1.0.dist-info/RECORD").unlink()
    done = cli("install", *source, "--prefix", "env", "--reinstall-package", "Demo", "--reinstall-package", "absent")
    assert done.code == 0 and "absent is not reinstalled" in done.err, done.err
    assert edited.read_text().islower() and not (site / "app-1.0.dist-info/RECORD").exists()
    assert cli("install", *source, "--prefix", "env", "--reinstall").code == 0
    assert snapshot("env") == before


def test_a_prefix_stays_text_in_activate_and_in_scripts(session, real_pip):
    env = Environment(Path("""it's "$(touch ran)" `touch ran` !x \\N"""))
    files = {"demo-1.0.data/scripts/script": "#!python\nprint('script')\n"}
    install(plan_of(package("demo", files=files)), env, session)
    assert output_of(env.prefix / "bin/script") == "script"
    assert output_of(env.prefix / "bin/pip", "--version").startswith("pip")
    for shell, script in (("bash", "activate"), ("fish", "activate.fish"), ("tcsh", "activate.csh")):
        if shutil.which(shell):
            shutil.copy(env.prefix / "bin" / script, script)
            start = "set prompt = x; " if shell == "tcsh" else ""
            command = [shell, "-c", f"{start}source ./{script}; printenv VIRTUAL_ENV; printenv VIRTUAL_ENV_PROMPT"]
            prefix, prompt = subprocess.check_output(command, text=True).splitlines()
            assert prefix == str(env.prefix) and "$" not in prompt
    assert not Path("ran").exists()


def test_a_script_names_its_interpreter_by_its_bytes_in_any_locale():
    env, wheel = empty_venv("caf\u00e9"), package("demo", files={"demo-1.0.data/scripts/script": "#!python\nprint(1)"})
    command = [
        sys.executable,
        "-Xutf8=0",
        "-m",
        "gpuresolve",
        "install",
        wheel.file.url,
        "--cpu",
        "--prefix",
        env.prefix,
    ]
    subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, check=True)
    assert output_of(env.prefix / "bin/script") == "1"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such file names")
def test_a_prefix_that_no_script_can_name_is_refused(session):
    env = Environment(empty_venv().prefix.rename(os.fsdecode(b"caf\xe9")))
    with pytest.raises(BadInput, match="is not UTF-8"):
        install(plan_of(package("demo", files={"demo-1.0.data/scripts/script": "#!python"})), env, session)
