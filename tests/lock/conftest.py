from pathlib import Path

import pytest

from gpuresolve.commands.session import Session
from gpuresolve.model.settings import Settings
from gpuresolve.util.reporter import Reporter


class Heard(Reporter):
    def __init__(self):
        self.lines = []
        self.note = self.warn = self.lines.append


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
def replay(session, heard, monkeypatch):
    """Lock a plan, then read the lock on the machine `node` under the given settings."""

    def call(plan, node=None, *, python=None, locked_with=None, **settings):
        session.amended(**locked_with or {}).write_lock(plan, Path("pylock.toml"))
        if node:
            monkeypatch.setattr("gpuresolve.lock.node._this_machine", lambda *_: node)
        return Session(Settings.load(**settings), heard).lock_reader.read(Path("pylock.toml"), python=python)

    return call
