"""A wheel is kept unpacked, and packed only if something asked for the file itself."""

import dataclasses
import hashlib
from pathlib import Path

import pytest

from gpuresolve.util.errors import Fault, Unreachable
from support.environments import context_with
from support.faulty import FaultyServer
from support.wheels import make_wheel


@pytest.fixture
def server():
    with FaultyServer() as server:
        yield server


@pytest.fixture
def wheel(server):
    path = make_wheel(Path("wheels"), "demo", "1.0")
    return server.offer(path.name, path.read_bytes())


def unpack(wheel, **settings):
    store = context_with(**settings).store
    try:
        return store.unpack_all([wheel])[0]
    finally:
        store.close()


def test_the_unpacked_copy_serves_offline_and_for_a_reinstall(server, wheel):
    unpacked = unpack(wheel)
    assert not context_with().store.has(wheel)
    assert unpack(wheel, offline=True) == unpack(wheel, offline=True, reinstall=True) == unpacked
    assert len(server.requests) == 1


def test_a_bundle_fetches_it_again(server, wheel):
    unpack(wheel)
    context_with().store.export([wheel], Path("bundle"))
    assert Path("bundle", wheel.filename).read_bytes() == server.files[f"/{wheel.filename}"]


def test_a_file_that_was_fetched_for_itself_stays(wheel):
    context_with().store.fetch(wheel)
    unpack(wheel)
    assert context_with().store.has(wheel)


def test_a_wheel_without_a_hash_still_serves_offline(wheel):
    unhashed = dataclasses.replace(wheel, sha256=None)
    assert unpack(unhashed) == unpack(unhashed, offline=True)


def test_a_hash_that_is_stated_later_is_checked_against_a_new_download(server, wheel):
    unpack(wheel)
    digest = hashlib.sha512(server.files[f"/{wheel.filename}"]).hexdigest()
    right, wrong = (dataclasses.replace(wheel, hashes=(f"sha512:{text}",)) for text in (digest, "0" * 128))
    with pytest.raises(Unreachable, match="--offline"):
        unpack(right, offline=True)
    assert unpack(right) == unpack(right, offline=True)
    with pytest.raises(Fault, match="damaged or was replaced"):
        unpack(wrong)
