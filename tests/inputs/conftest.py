from pathlib import Path

import pytest

from gpuresolve.commands.session import Session
from gpuresolve.model.request import Inputs
from gpuresolve.model.settings import Settings
from gpuresolve.util.reporter import Reporter


class Heard(Reporter):
    def __init__(self):
        self.lines = []

    def note(self, text):
        self.lines.append(text)

    warn = note


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
def write():
    def call(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return call


@pytest.fixture
def read(heard):
    """`read("a", files=["r.txt"])` reads what a command line would name."""

    def call(*requirements, files=(), constraints=(), markers=None, settings=None, **others):
        named = Inputs(requirements, tuple(map(Path, files)), tuple(map(Path, constraints)), **others)
        return Session(settings or Settings(), heard).input_reader.read(named, markers)

    return call


@pytest.fixture
def read_text(read, write):
    """Reads one requirements file with this content."""
    return lambda content, **options: read(files=[write("requirements.txt", content)], **options)
