from pathlib import Path

import pytest

from gpuresolve.commands.session import Session
from gpuresolve.lock.replay import read_lock
from gpuresolve.lock.write import write_lock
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
        write_lock(plan, Path("pylock.toml"), session.amended(**locked_with or {}))
        if node:
            monkeypatch.setattr("gpuresolve.lock.node._this_machine", lambda *_: node)
        return read_lock(Path("pylock.toml"), Session(Settings.load(**settings), heard), python=python)

    return call
