import dataclasses
import os
import random
import resource
import shutil
import signal
from pathlib import Path

import pytest

from gpuresolve.util.errors import BadInput, Fault, Unreachable
from support.environments import artifact_of, context_with, finish, start
from support.faulty import FaultyServer

DATA = random.Random(0).randbytes(3_000_000)


@pytest.fixture
def server():
    with FaultyServer() as server:
        yield server


@pytest.fixture
def file(server):
    return server.offer("big.tar.gz", DATA)


def fetch(artifact, **settings):
    return context_with(**settings).store.fetch(artifact)


def test_a_file_is_fetched_once_and_then_serves_offline(server, file):
    assert not context_with().store.has(file)
    assert fetch(file).read_bytes() == DATA
    assert fetch(file, offline=True).name == "big.tar.gz"
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", ["drop", "stall"])
def test_a_broken_download_resumes(server, file, fault):
    server.faults = [fault]
    assert fetch(file, timeout=0.3).read_bytes() == DATA
    first, second = server.seen("Range")
    assert first is None
    assert int(second.removeprefix("bytes=").rstrip("-")) > 1_000_000


def test_breaks_that_make_headway_use_up_no_retries(server, file):
    server.faults = ["drop"] * 5
    assert fetch(file, retries=1).read_bytes() == DATA


def test_a_server_that_ignores_ranges_sends_it_all_again(server, file):
    server.faults, server.ranges = ["drop"], False
    assert fetch(file).read_bytes() == DATA


def test_a_server_that_ignores_ranges_and_always_drops_is_given_up(server, file):
    server.faults, server.ranges = ["drop"] * 9, False
    with pytest.raises(Unreachable, match=r"big\.tar\.gz: the connection was dropped"):
        fetch(file, retries=1)


def test_a_reply_for_the_wrong_range_is_not_appended(server, file):
    server.faults = ["drop", (206, {"Content-Range": "bytes 0-9/3000000"}, DATA[:10])]
    assert fetch(file).read_bytes() == DATA


@pytest.mark.parametrize(("status", "words"), [(404, "answered 404"), (401, "credentials"), (503, "answered 503")])
def test_a_refusal_is_named_and_the_next_run_succeeds(server, file, status, words):
    server.faults = [status]
    with pytest.raises(Fault, match=words):
        fetch(file, retries=0)
    assert fetch(file).read_bytes() == DATA


def test_the_next_run_resumes_after_a_kill(server, file):
    server.faults = ["stall"]
    child = start(lambda: fetch(file))
    partial = context_with().cache_dir / "partial" / f"file-{file.sha256}"
    assert server.stalled.wait(20)
    while not partial.stat().st_size:
        os.sched_yield()
    os.kill(child, signal.SIGKILL)
    assert finish(child) == -signal.SIGKILL
    assert fetch(file).read_bytes() == DATA
    assert server.seen("Range")[-1] is not None


@pytest.mark.parametrize("length", [1000, len(DATA), len(DATA) + 1])
def test_a_spoilt_partial_file_is_fetched_again(file, length):
    partial = context_with().cache_dir / "partial" / f"file-{file.sha256}"
    partial.parent.mkdir(parents=True)
    partial.write_bytes(bytes(length))
    assert fetch(file).read_bytes() == DATA


@pytest.mark.parametrize(
    ("served", "words"),
    [(DATA[::-1], "SHA-256"), (DATA[:9], "SHA-256"), (DATA * 2, "longer")],
    ids=["other", "short", "long"],
)
def test_wrong_contents_are_refused_and_not_kept(server, file, served, words):
    server.files["/big.tar.gz"] = served
    with pytest.raises(Fault, match=words):
        fetch(file)
    assert not context_with().store.has(file)
    server.files["/big.tar.gz"] = DATA
    assert fetch(file).read_bytes() == DATA


def test_a_corrupt_cache_entry_is_fetched_again(file):
    fetch(file).write_bytes(DATA[::-1])
    with pytest.raises(Unreachable, match="--offline"):
        fetch(file, offline=True)
    assert fetch(file).read_bytes() == DATA


def test_a_file_with_no_hash_follows_the_server(server, file):
    bare = dataclasses.replace(file, sha256=None, size=None)
    assert context_with().store.fetch_all([bare, bare]) == [file, file]
    assert fetch(bare, offline=True).read_bytes() == DATA
    server.offer("big.tar.gz", b"rebuilt")
    assert fetch(bare).read_bytes() == b"rebuilt"


def test_a_local_file_is_checked_where_it_is():
    path = Path("a b.whl").absolute()
    path.write_bytes(b"one")
    file = artifact_of(path)
    assert fetch(file, offline=True) == path
    path.write_bytes(b"two")
    with pytest.raises(Fault, match=r"a b\.whl is damaged"):
        fetch(file)
    path.unlink()
    with pytest.raises(Fault, match=r"a b\.whl is missing"):
        fetch(file)


def test_a_remembered_digest_does_not_hide_damage(monkeypatch):
    monkeypatch.setattr("gpuresolve.fetch.cache.digests._SETTLED_SECONDS", -9)
    path = Path("a.whl")
    path.write_bytes(b"one")
    os.utime(path, (1, 1))
    file = artifact_of(path)
    fetch(file)
    path.write_bytes(b"two")
    with pytest.raises(Fault, match="damaged"):
        fetch(file)


@pytest.mark.parametrize("change", [{"filename": "../out.whl"}, {"filename": ".."}, {"sha256": "../" * 20 + "abcd"}])
def test_names_from_an_index_cannot_leave_the_cache(server, file, change):
    with pytest.raises(BadInput):
        fetch(dataclasses.replace(file, **change))
    assert not server.requests


def test_export_copies_only_what_is_missing_or_damaged(server, file):
    small = server.offer("small.whl", b"small")
    context_with().store.export([file, small], Path("out"))
    untouched = Path("out/big.tar.gz").stat().st_ino
    Path("out/small.whl").write_bytes(b"wrong")
    context_with(offline=True).store.export([file, small], Path("out"))
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {
        "big.tar.gz": DATA,
        "small.whl": b"small",
    }
    assert Path("out/big.tar.gz").stat().st_ino == untouched


def test_free_space_is_checked_before_the_first_request(server, file):
    huge = dataclasses.replace(file, size=shutil.disk_usage(".").total * 2)
    with pytest.raises(Fault, match="not enough space"):
        fetch(huge)
    assert not server.requests


def test_a_quota_that_runs_out_is_named_and_the_next_run_resumes(server, file, capfd):
    def under_quota():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        fetch(file)

    assert finish(start(under_quota)) == 3
    assert "--cache-dir" in capfd.readouterr().err
    assert fetch(file).read_bytes() == DATA
    assert server.seen("Range") == [None, "bytes=1000000-"]
