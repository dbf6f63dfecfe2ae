"""A command or an API call releases its lease on the cache and its connections itself, also when it fails."""

import gc
import threading
from pathlib import Path

import pytest
import requests

from gpuresolve import api
from support.fleets import lend_dependencies
from support.projects import make_sdist


@pytest.fixture
def held(index, session, monkeypatch):
    """Lists what is still held. The garbage collector is off, so it releases nothing."""
    index.add("small", "1.0")
    index.add_file(make_sdist(Path.cwd(), "pure", "1.0"), "pure")
    lend_dependencies(index, monkeypatch)
    connected, send, close = set(), requests.Session.send, requests.Session.close
    monkeypatch.setattr(requests.Session, "send", lambda self, *a, **kw: connected.add(self) or send(self, *a, **kw))
    monkeypatch.setattr(requests.Session, "close", lambda self: connected.discard(self) or close(self))
    earlier = set(threading.enumerate())

    def leftovers():
        heartbeats = [thread for thread in set(threading.enumerate()) - earlier if "lease" in thread.name]
        return [*session.cache_dir.glob("jobs/*"), *heartbeats, *connected]

    gc.disable()
    yield leftovers
    gc.enable()


@pytest.mark.parametrize("cache", [[], ["--no-cache"]], ids=["cache", "no cache"])
@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("prefetch small -o bundle", 0),
        ("container small -o image", 0),
        ("resolve pure -o pylock.toml", 0),
        ("lock pure", 0),
        ("install pure --dry-run", 0),
        ("resolve pure==1.0 small>1", 1),
    ],
)
def test_commands(cli, held, words, code, cache):
    result = cli(*words.split(), "--cpu", *cache)
    assert result.code == code, result.err
    assert held() == []


def test_api(held):
    settings = api.Settings.load(cpu=True, prefix="env")
    api.prefetch("small", "bundle", settings=settings)
    assert held() == []
    for is_first in (True, False):
        assert api.install(bundle="bundle", settings=settings).changed == is_first
        assert held() == []
    with pytest.raises(api.Refusal):
        api.resolve(["pure==1.0", "small>1"], settings=settings)
    assert held() == []
