"""Wheels that show no sign of GPU code until they are unpacked."""

import random
from pathlib import Path

import pytest

from support import installs
from support.device_code import fatbin
from support.environments import output_of, snapshot
from support.index import LINUX
from support.linking import library
from support.projects import make_sdist

H100 = ("--target", "driver+580-sm+90")


def add_hidden(index, version, gpus, needs=("libcublas.so.12",), **traits):
    """Its name, its dependencies and its list of files give nothing away, and it is too large to read unasked."""
    files = library("solver/_core.so", needs=list(needs), fatbin=fatbin(gpus), **traits)
    files["solver/_core.so"] += random.Random(0).randbytes(1_100_000)
    index.add("solver", version, tag=LINUX, files=files | {"solver/__init__.py": ""})


@pytest.fixture(autouse=True)
def cublas(index, monkeypatch):
    monkeypatch.setattr("gpuresolve.binary.loader_path.LoaderPath.find", lambda self, name: [])
    files = library("nvidia/cublas/lib/libcublas.so.12", fatbin=fatbin("70 80 90"))
    index.add("nvidia-cublas-cu12", "12.8.4.1", tag=LINUX, files=files)


def versions(result):
    assert result.code == 0, result.out + result.err
    return {package["name"]: (package["version"], package["basis"]) for package in result.json["packages"]}


def test_the_scan_changes_the_release_and_adds_a_supplier(index, cli):
    add_hidden(index, "1.0", "80 90")
    add_hidden(index, "2.0", "100")
    assert versions(cli("resolve", "solver", "--json", *H100)) == {"solver": ("2.0", "no-sign")}
    installed = versions(cli("install", "solver", "--json", *H100))
    assert installed["solver"] == ("1.0", "measured") and "nvidia-cublas-cu12" in installed
    assert [info.name for info in Path(".venv").glob("lib/*/site-packages/solver-*")] == ["solver-1.0.dist-info"]


def test_a_refusal_after_the_scan_leaves_the_environment_alone(index, cli):
    add_hidden(index, "2.0", "100")
    index.add("plain", "1.0")
    assert cli("install", "plain", *H100).code == 0
    before = snapshot(Path(".venv"))
    result = cli("install", "solver", *H100)
    assert result.code == 1 and "no code for sm+90" in result.err
    assert snapshot(Path(".venv")) == before


@pytest.mark.parametrize(("gpus", "cause"), [("100", "no code for sm+90"), ("90", "the lock lacks nvidia-cublas-cu12")])
def test_a_lock_that_turns_out_not_to_fit_is_refused(index, cli, gpus, cause):
    add_hidden(index, "2.0", gpus)
    assert cli("resolve", "solver", "-o", "pylock.toml", *H100).code == 0
    result = cli("install", "--lock", "pylock.toml", *H100)
    assert result.code == 1 and cause in result.err and not Path(".venv").exists()
    assert cli("install", "--lock", "pylock.toml", "--allow", "solver", *H100).code == 0


def test_a_bundle_that_turns_out_not_to_fit_is_refused(index, cli):
    add_hidden(index, "2.0", "100")
    assert cli("prefetch", "solver", "-o", "bundle", *H100).code == 0
    result = cli("install", "--from", "bundle", *H100)
    assert result.code == 1 and "no code for sm+90" in result.err and not Path(".venv").exists()


def test_a_wheel_that_was_built_from_source_gets_its_libraries(cli, tmp_path):
    core = library("_core.so", needs=["libcublas.so.12"], fatbin=fatbin("90"))["_core.so"]
    setup = f"""
import wheels
make, native = wheels.make_wheel, {{"solver/_core.so": {core!r}}}
wheels.make_wheel = lambda *words, files, **fields: make(*words, files=files | native, **fields)
"""
    make_sdist(tmp_path / "links", "solver", "1.0", tag=LINUX, files={"setup.py": setup})
    installed = versions(cli("install", "solver", "--find-links", "links", "--json", *H100))
    assert installed["solver"] == ("1.0", "measured") and "nvidia-cublas-cu12" in installed
    load = "import solver, ctypes; ctypes.CDLL(solver.__path__[0] + '/_core.so'); print('loaded')"
    assert output_of(".venv/bin/python", "-c", load) == "loaded"


def test_a_local_library_supplies_a_wheel_that_has_no_search_path(index, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(installs.toolkit(tmp_path / "cuda")))
    add_hidden(index, "1.0", "90")
    assert versions(cli("install", "solver", "--local", "prefer", "--json", *H100))["nvidia-cublas-cu12"][0].endswith(
        "+local"
    )
    load = "import solver, ctypes; ctypes.CDLL(solver.__path__[0] + '/_core.so'); print(open('/proc/self/maps').read())"
    assert f"{tmp_path}/cuda/lib64/libcublas.so.12" in output_of(".venv/bin/python", "-c", load)
