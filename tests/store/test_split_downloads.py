import dataclasses
import random
import threading
from contextlib import contextmanager

import pytest

from gpuresolve.fetch.http import split
from gpuresolve.fetch.http.client import Network
from gpuresolve.util.errors import Fault, Unreachable
from support.environments import context_with
from support.faulty import FaultyServer

RANGE, COUNT = 50_000, 6
DATA = random.Random(0).randbytes(RANGE * COUNT - 7)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(split, "RANGE_SIZE", RANGE)
    with FaultyServer() as server:
        yield server


@pytest.fixture
def file(server):
    return server.offer("big.tar.gz", DATA)


def fetch(artifact, **settings):
    return context_with(**settings).store.fetch(artifact).read_bytes()


@pytest.mark.parametrize("unknown", [{}, {"size": None}, {"size": None, "sha256": None}])
def test_a_large_file_comes_in_ranges(server, file, unknown):
    assert fetch(dataclasses.replace(file, **unknown)) == DATA
    spans = {f"bytes={first}-{min(first + RANGE, len(DATA)) - 1}" for first in range(0, len(DATA), RANGE)}
    assert set(server.seen("Range")[1:]) == spans


def test_a_server_without_ranges_is_asked_once(server, file):
    server.ranges = False
    assert fetch(file) == DATA
    assert server.seen("Range") == [None]


@pytest.mark.parametrize("number", range(COUNT))
@pytest.mark.parametrize("fault", ["drop", 503, 403, 416, 200, (206, {"Content-Range": "bytes 1-2/3"})])
def test_each_range_may_fail(server, file, number, fault):
    server.faults = [None] * (1 + number) + [fault]
    assert fetch(file) == DATA


def test_ranges_that_all_break_off_are_resumed_as_ranges(server, file):
    server.faults = [None, "stall"] + ["drop"] * (COUNT - 1)
    assert fetch(file, timeout=0.3) == DATA
    assert not any(span.endswith("-") for span in server.seen("Range")[1:])


def test_the_next_run_goes_on_from_the_first_gap(server, file, monkeypatch):
    monkeypatch.setattr(split, "RANGES_PER_FILE", 1)
    server.faults = [None] * 3 + [503] * 9
    with pytest.raises(Unreachable):
        fetch(file, retries=0)
    server.faults, server.requests = [], []
    assert fetch(file) == DATA
    assert server.seen("Range")[0] == f"bytes={2 * RANGE}-"


def test_what_a_killed_run_left_past_a_gap_is_not_trusted(server, file):
    partial = context_with().store.folder / "partial" / f"file-{file.sha256}"
    partial.parent.mkdir(parents=True)
    partial.write_bytes(DATA[:RANGE] + bytes(RANGE) + DATA[2 * RANGE :])
    partial.with_suffix(".whole").write_text(str(RANGE))
    assert fetch(file) == DATA
    assert server.seen("Range")[0] == f"bytes={RANGE}-"
    assert not list(partial.parent.iterdir())


def test_the_whole_is_held_to_its_hash(server, file):
    server.files["/big.tar.gz"] = DATA[:-1] + b"?"
    with pytest.raises(Fault, match="damaged or was replaced"):
        fetch(file)


def test_all_files_share_the_limit_of_a_host(server, monkeypatch):
    monkeypatch.setattr(split, "_slots", lambda host, slots=threading.Semaphore(2): slots)  # noqa: B008
    under_way, counts, real_open = [], [], Network.open

    @contextmanager
    def counting(network, url, *, headers):
        ranges = under_way if "Range" in headers else []
        ranges.append(url)
        counts.append(len(under_way))
        with real_open(network, url, headers=headers) as response:
            yield response
        ranges.pop()

    monkeypatch.setattr(Network, "open", counting)
    context_with().store.fetch_all(server.offer(f"{number}.tar.gz", DATA + bytes(number)) for number in range(3))
    assert max(counts) == 2
