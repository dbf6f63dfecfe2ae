"""Keeps every test away from the machine's own settings, and runs the command line."""

import json
import os
from dataclasses import dataclass
from functools import partialmethod

import pytest
from hypothesis import settings
from werkzeug.serving import BaseWSGIServer

from gpuresolve.cli.main import run
from gpuresolve.commands.session import Session
from gpuresolve.host.local.mpi import MpiSearch
from gpuresolve.installer import venvs
from gpuresolve.model.settings import Settings
from gpuresolve.rules.loader import Rules
from support.index import serve
from support.seed_pip import make_thin_pip

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

_INHERITED = ("GPURESOLVE_", "PIP_", "UV_", "CONDA_", "MAMBA_", "VIRTUAL_ENV", "NVIDIA_REQUIRE_")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, tmp_path_factory, monkeypatch):
    """An empty working folder, cache and configuration. Only live tests can reach a real index."""
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(_INHERITED)]:
        monkeypatch.delenv(name)
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(home / name.lower()))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("CONDARC", os.devnull)
    monkeypatch.setenv("GPURESOLVE_NO_VENDOR_INDEXES", "1")
    if not any(request.node.get_closest_marker(mark) for mark in ("live", "heavy")):
        (home / "no-index").mkdir()
        monkeypatch.setenv("GPURESOLVE_INDEX_URL", (home / "no-index").as_uri())
        monkeypatch.setenv("GPURESOLVE_CHANNEL", (home / "no-index").as_uri())
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_the_machines_mpi(request, tmp_path_factory, monkeypatch):
    """Only an MPI that a test has made is found, unless the test is about the real ones."""
    if not request.node.get_closest_marker("system"):
        identify, made = MpiSearch._identify, tmp_path_factory.getbasetemp()
        monkeypatch.setattr(
            MpiSearch, "_identify", lambda self, file, via: identify(self, file, via) if made in file.parents else None
        )


@pytest.fixture(scope="session", autouse=True)
def quick_servers():
    """A server notices that it should stop only when it polls, by default every half second."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseWSGIServer, "serve_forever", partialmethod(BaseWSGIServer.serve_forever, poll_interval=0.02))
        yield


@pytest.fixture(scope="session", autouse=True)
def shipped_rules_read_once():
    """Every command would parse and check the shipped rules again. They never change, so tests share one reading."""
    shared, read = Rules(), Rules.__init__

    def read_or_share(self, extra=(), **options):
        if extra:
            read(self, extra, **options)
        else:
            vars(self).update(vars(shared))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rules, "__init__", read_or_share)
        yield


@pytest.fixture(scope="session")
def thin_pip(tmp_path_factory):
    return make_thin_pip(tmp_path_factory.mktemp("pip"))


@pytest.fixture
def real_pip():
    """Ask for this to have new virtual environments seeded with the interpreter's whole pip, as users' are."""


@pytest.fixture(autouse=True)
def seed_with_thin_pip(request, thin_pip, monkeypatch):
    is_live = any(request.node.get_closest_marker(mark) for mark in ("live", "heavy", "system", "gpu"))
    if thin_pip and not is_live and "real_pip" not in request.fixturenames:
        build = venvs._run_builder
        monkeypatch.setattr(venvs, "_run_builder", lambda *arguments: build(*arguments) and str(thin_pip))


@pytest.fixture(scope="session")
def rules():
    return Rules()


@pytest.fixture
def session():
    return Session(Settings.load())


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    """An empty index on loopback, used in place of the default one."""
    with serve(tmp_path_factory.mktemp("index")) as served:
        monkeypatch.setenv("GPURESOLVE_INDEX_URL", served.url)
        yield served


@pytest.fixture
def vendors(index, monkeypatch):
    """The same server, also standing in for PyTorch's index (folders under `whl`) and AMD's (the folder `amd`)."""
    monkeypatch.delenv("GPURESOLVE_NO_VENDOR_INDEXES")
    monkeypatch.setenv("GPURESOLVE_MIRRORS", f"pytorch={index.url_of('whl')} amd={index.url_of('amd')}")
    return index


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """`cli("resolve", "torch")` runs the command line in this process."""

    def call(*arguments):
        capfd.readouterr()
        code = run([str(argument) for argument in arguments])
        return Result(code, *capfd.readouterr())

    return call
