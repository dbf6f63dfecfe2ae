"""Hostile packages, a damaged cache, kills and awkward prefixes."""

import asyncio
import io
import json
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
import zstandard

from gpuresolve import api
from gpuresolve.installer.transaction import Transaction
from support.conda import PYTHON, SITE, Channel
from support.environments import output_of, snapshot

PLACEHOLDER = "/opt/placeholder"


@pytest.fixture
def own(tmp_path, monkeypatch):
    channel = Channel(tmp_path / "own")
    channel.add("tool", "1", files={"bin/tool": "one", "share/tool/data": "data"})
    monkeypatch.setenv("GPURESOLVE_CHANNEL", str(channel.publish().folder))
    return channel


def add_by_hand(channel, name, files=(), links=(), listed=(), info=(), **fields):
    """A package with symbolic links, and a paths.json that may list what it likes."""
    files, links = dict(files), dict(links)
    paths = [{"_path": path, "path_type": "hardlink"} for path in (*files, *listed)]
    for entry in paths:
        if PLACEHOLDER in files.get(entry["_path"], ""):
            entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
    paths += [{"_path": path, "path_type": "softlink"} for path in links]
    index = {"name": name, "version": "1", "build": "h0_0", "build_number": 0, **fields}
    documents = {"index.json": index, "paths.json": {"paths_version": 1, "paths": paths}, **dict(info)}
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr(f"info-{name}.tar.zst", tar({f"info/{k}": json.dumps(v) for k, v in documents.items()}, {}))
        archive.writestr(f"pkg-{name}.tar.zst", tar(files, links))
    channel.add(name, "1", contents=package.getvalue(), **fields)
    channel.publish()


def tar(files, links):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
        for path, target in links.items():
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return zstandard.compress(stream.getvalue())


def entry_points(*lines):
    return {"link.json": {"noarch": {"type": "python", "entry_points": lines}, "package_metadata_version": 1}}


def test_files_saved_after_a_kill_survive_the_rollback(own, install, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    own.add("big", "1", files={"results/sample": "", "results/settings": "theirs"})
    own.publish()
    install("tool", "--cpu")
    before = snapshot("env")
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "finish", interrupt)
        patch.setattr(Transaction, "clean_up", lambda _: False)
        install("big", "--cpu", code=130)
    saved = dict.fromkeys(("model.ckpt", "results/model.ckpt", "results/settings"), b"mine")
    for path, data in saved.items():
        Path("env", path).write_bytes(data)
    os.utime("env/results/model.ckpt", (0, 0))
    assert "undid an interrupted install" in install("tool", "--cpu").err
    assert snapshot("env") == before | saved | {"results": True}


@pytest.mark.parametrize(
    "package",
    [
        {"listed": ["../up-1-0/payload"]},
        {"listed": ["OUTSIDE/file"]},
        {"files": {".gpuresolve-lock": ""}},
        {"files": {"conda-meta/tool-1-h0_0.json": ""}},
        {"links": {"door": "OUTSIDE"}, "listed": ["door/file"]},
        {"links": {"lib/door": "../../outside"}},
        {"links": {"here": ".", "door": "here/../outside"}},
        {"noarch": "python", "info": entry_points("../../outside/file = a:b")},
        {"python_site_packages_path": "../outside"},
    ],
)
def test_a_package_that_reaches_outside_is_refused_before_anything_is_linked(own, install, tmp_path, package):
    Path("outside").mkdir()
    Path("outside/file").write_text("precious")
    add_by_hand(own, "up", **json.loads(json.dumps(package).replace("OUTSIDE", str(tmp_path / "outside"))))
    install("tool", "--cpu")
    before = snapshot(".")
    assert "cannot install up 1" in install("up", "--cpu", code=3).err
    assert snapshot(".") == before


def test_an_installed_record_cannot_remove_what_is_outside(own, install):
    install("tool", "--cpu")
    Path("precious").touch()
    Path("env/door").symlink_to("..")
    file = Path("env/conda-meta/tool-1-h0_0.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"files": ["../precious", "door/precious"]}))
    install("tool", "--cpu", "--reinstall")
    assert Path("precious").exists()


@pytest.mark.parametrize("damage", [lambda file: file.write_text("edited"), Path.unlink])
def test_a_damaged_cache_entry_is_unpacked_again(own, install, session, damage):
    install("tool", "--cpu")
    (cached,) = session.cache_dir.glob("conda/pkgs/*/package/bin/tool")
    damage(cached)
    assert "bin/tool was changed" in install("tool", "--cpu", prefix="later").err
    assert Path("later/bin/tool").read_text() == "one"


@pytest.mark.parametrize("source", [("tool", "--cpu"), ("--lock", "pylock.toml"), ("--from", "bundle")])
def test_reinstall_mends_a_prefix_even_if_size_and_time_hide_the_edit(own, install, cli, source):
    assert cli("resolve", "tool", "--backend", "conda", "--cpu", "-o", "pylock.toml").code == 0
    assert cli("prefetch", "tool", "--backend", "conda", "--cpu", "-o", "bundle").code == 0
    install(*source)
    status = os.stat("env/bin/tool")
    Path("env/bin/tool").write_text("bad")
    os.utime("env/bin/tool", ns=(status.st_atime_ns, status.st_mtime_ns))
    Path("env/share/tool/data").unlink()
    install(*source, "--reinstall-package", "tool")
    assert (Path("env/bin/tool").read_text(), Path("env/share/tool/data").read_text()) == ("one", "data")


def test_reinstall_mends_a_python_that_does_not_start(install, evaluate):
    install("numpy", "--cpu")
    Path("env/bin/python").write_text("#!/bin/sh\nexit 1\n")
    install("numpy", "--cpu", "--reinstall")
    assert evaluate("numpy.__version__") == "2.3.0"


def test_a_path_that_two_packages_share_returns_to_the_one_that_stays(own, install):
    own.add("rival", "1", depends=["tool"], files={"bin/tool": "rival"})
    own.add("rival", "2")
    own.publish()
    install("tool", "--cpu")
    before = snapshot("env/bin")
    install("rival=1", "--cpu")
    assert Path("env/bin/tool").read_text() == "rival"
    install("rival=2", "--cpu")
    assert snapshot("env/bin") == before and not Path("env/__clobbers__/tool/bin/tool").exists()


def test_scripts_start_from_a_prefix_that_needs_quoting(own, install):
    own.add_python()
    script = f"#!{PLACEHOLDER}/bin/python\nprint('script')\n"
    files = {"site-packages/hello.py": "def main(): print('hello')", "python-scripts/script": script}
    add_by_hand(own, "hello", files, info=entry_points("hello = hello:main"), noarch="python", depends=["python"])
    prefix = """it's "$(touch ran)" \\N"""
    install("python", "--cpu", prefix=prefix)
    Path(prefix, f"bin/python{PYTHON}").symlink_to("python")
    install("hello", "--cpu", prefix=prefix)
    assert Path(prefix, SITE, "hello.py").exists()
    assert output_of(f"{prefix}/bin/hello") == "hello"
    assert subprocess.check_output([f"{prefix}/bin/script"]) == b"script\n"
    assert not Path("ran").exists()


def test_a_prefix_that_would_spoil_an_activation_script_is_refused(own, install):
    add_by_hand(own, "data", {"etc/conda/activate.d/data.sh": f'export DATA="{PLACEHOLDER}/share"\n'})
    assert "activate.d/data.sh" in install("data", "--cpu", prefix="$(id)", code=2).err
    assert not Path("$(id)").exists()
    install("data", "--cpu")


def test_the_api_works_inside_a_running_event_loop(own):
    async def cell():
        return api.install("tool", settings=api.Settings.load(backend="conda", cpu=True, prefix=Path("env")))

    assert asyncio.run(cell()).changed
    assert Path("env/bin/tool").read_text() == "one"
