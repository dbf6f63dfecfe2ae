import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.conda import Channel
from support.index import LINUX
from support.linking import Site, library


def versions(result):
    assert result.code == 0, result.err
    return {package["name"]: package["version"] for package in result.json["packages"]}


def notes(result):
    return "\n".join(result.json["notes"])


def loads(soname, abi):
    """Loads the MPI in the prefix and then the extension module, as mpi4py does, with no module loaded."""
    module = next(Path("env").glob(f"lib/*/site-packages/mpi4py/MPI.{abi}.*"))
    program = f"from ctypes import CDLL; CDLL('env/lib/{soname}').MPI_Get_version; CDLL('{module}')"
    return subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    ("is_loaded", "arguments", "expected"),
    [
        (False, [], {"mpich": "4.3.0"}),
        (False, ["openmpi"], {"openmpi": "5.0.8"}),
        (True, [], {"openmpi": "4.1.6+local"}),
        (True, ["--local", "never"], {"mpich": "4.3.0"}),
        (True, ["openmpi"], {"openmpi": "5.0.8"}),
        (True, ["--target", "sm+80"], {"mpich": "4.3.0"}),
        (True, ["-o", "pylock.toml"], {"mpich": "4.3.0"}),
    ],
)
def test_which_mpi_is_chosen(cli, wheels, openmpi, monkeypatch, is_loaded, arguments, expected):
    if is_loaded:
        monkeypatch.setenv("MPI_HOME", str(openmpi))
    assert versions(cli("resolve", "--json", "mpi4py", *arguments)) == {"mpi4py": "4.1.0"} | expected


@pytest.mark.parametrize(("target", "said"), [("sm+80", "which is CUDA-aware"), ("gfx+90a", "which is not ROCm-aware")])
def test_the_note_says_whether_it_knows_the_gpus(cli, wheels, openmpi, monkeypatch, target, said):
    monkeypatch.setenv("MPI_HOME", str(openmpi))
    note = notes(cli("resolve", "--json", "mpi4py", "--target", target, "--local", "prefer"))
    assert f"mpi4py uses the local Open MPI 4.1.6 at {openmpi}/lib/libmpi.so.40, {said}" in note
    assert f"its launcher is {openmpi}/bin/mpiexec" in note


def test_a_wheelhouse_without_an_mpi_gives_a_warning(cli, index, mpi4py_files):
    index.add("mpi4py", "4.1.0", tag=LINUX, files=mpi4py_files)
    result = cli("resolve", "--json", "mpi4py")
    assert versions(result) == {"mpi4py": "4.1.0"}
    assert "needs an MPI" in result.json["warnings"][0]


def test_a_saved_target_brings_its_mpi_to_a_lock_and_a_login_node(cli, wheels, openmpi, monkeypatch):
    monkeypatch.setenv("MPI_HOME", str(openmpi))
    cli("detect", "--save", "node")
    shutil.rmtree(openmpi)
    assert (
        versions(cli("resolve", "--json", "mpi4py", "--target", "node", "-o", "pylock.toml"))["openmpi"]
        == "4.1.6+local"
    )
    refused = cli("install", "--lock", "pylock.toml", "--prefix", "env")
    assert (refused.code, "which is missing" in refused.err) == (1, True)
    assert cli("install", "--lock", "pylock.toml", "--prefix", "env", "--target", "node").code == 0
    assert cli("doctor", "--prefix", "env", "--target", "node").code == 0
    assert cli("doctor", "--prefix", "env").code == 1


def test_a_stand_in_loads_without_its_module_and_follows_a_new_one(cli, wheels, openmpi, make_mpi, monkeypatch):
    monkeypatch.setenv("MPI_HOME", str(openmpi))
    assert cli("install", "mpi4py", "--prefix", "env").code == 0
    monkeypatch.delenv("MPI_HOME")
    assert loads("libmpi.so.40", "openmpi")
    assert cli("doctor", "--prefix", "env", "--json").json["findings"] == []
    assert versions(cli("install", "mpi4py", "--prefix", "env", "--json"))["openmpi"] == "4.1.6+local"

    monkeypatch.setenv("MPI_HOME", str(make_mpi("libmpich.so.12", '#define MPICH_VERSION "4.0.2"')))
    assert versions(cli("install", "mpi4py", "--prefix", "env", "--json"))["mpich"] == "4.0.2+local"
    assert loads("libmpi.so.12", "mpich")
    assert not os.path.exists("env/lib/libmpi.so.40")

    shutil.rmtree(os.environ["MPI_HOME"])
    assert "libmpich.so.12, which is gone" in cli("doctor", "--prefix", "env").out
    assert cli("doctor", "--prefix", "env", "--fix", "--yes").code == 0
    assert [path.name for path in Path("env").glob("lib/*/*/mpich-*-info")] == ["mpich-4.3.0.dist-info"]


def test_doctor_follows_the_search_of_mpi4py(cli, wheels, openmpi, mpi4py_files, monkeypatch):
    Site(Path("env").absolute()).add("mpi4py", "4.1.0", mpi4py_files)

    def findings(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return cli("doctor", "--prefix", "env", "--json").json["findings"]

    [finding] = findings()
    assert (finding["code"], finding["severity"], finding["solved"]) == ("missing-library", "error", True)
    assert findings(LD_LIBRARY_PATH=f"{openmpi}/lib") == []
    assert "needs libopen-pal.so.41" in findings(MPI4PY_LIBMPI=f"{openmpi}/lib")[0]["message"]
    assert cli("doctor", "--prefix", "env", "--fix", "--yes").code == 0
    assert findings() == []
    assert findings(MPI4PY_LIBMPI="/nowhere/libmpi.so")[0]["fix"] == "unset MPI4PY_LIBMPI"


def test_an_mpi_that_links_the_driver_is_no_fault_on_a_login_node(cli, make_mpi, mpi4py_files, monkeypatch):
    Site(Path("env").absolute()).add("mpi4py", "4.1.0", mpi4py_files)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(make_mpi("libmpi.so.12", needs=["libcuda.so.1"]) / "lib"))
    assert cli("doctor", "--prefix", "env", "--gpu", "H100", "--json").json["findings"] == []


def test_a_wheel_in_a_conda_prefix_keeps_condas_mpi(cli, wheels, tmp_path, monkeypatch):
    channel = Channel(tmp_path / "channel")
    channel.add_python()
    channel.add("mpi", "1.0", "openmpi")
    channel.add("openmpi", "5.0.1", depends=["mpi 1.0 openmpi"])
    channel.publish()
    monkeypatch.setenv("GPURESOLVE_CHANNEL", channel.folder.as_uri())
    Path("environment.yml").write_text("dependencies: [python, openmpi, pip: [mpi4py]]")
    chosen = versions(cli("resolve", "--json", "-r", "environment.yml"))
    assert (chosen["openmpi"], "mpi4py" in chosen, "mpich" in chosen) == ("5.0.1", True, False)


def test_a_build_from_source_needs_its_own_mpi(cli, wheels, openmpi, monkeypatch):
    files = library("mpi4py/MPI.abi3.so", soname=None, needs=["libmpi.so.40"])
    Site(Path("env").absolute()).add("mpi4py", "4.0.3", files)
    with monkeypatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", f"{openmpi}/lib")
        assert cli("doctor", "--prefix", "env").code == 0
    assert "needs libmpi.so.40" in cli("doctor", "--prefix", "env").out
    assert cli("doctor", "--prefix", "env", "--fix", "--yes").code == 0


@pytest.mark.parametrize(
    ("external", "flags", "expected", "said"),
    [
        ("4.1.5", [], "4.1.5", "mpi4py uses the local Open MPI 4.1.6"),
        ("4.1.5", ["--local", "never"], "5.0.8", "mpi4py uses conda's openmpi 5.0.8"),
        ("4.0.7", [], "5.0.8", "the channels have no external build of openmpi"),
    ],
)
def test_conda_takes_an_external_build_of_the_same_series(
    cli, openmpi, tmp_path, monkeypatch, external, flags, expected, said
):
    channel = Channel(tmp_path / "channel")
    channel.add("mpi", "1.0", "openmpi")
    channel.add("openmpi", "5.0.8", depends=["mpi 1.0 openmpi"])
    channel.add("openmpi", external, "external_0", ["mpi 1.0 openmpi"], track_features="openmpi_external")
    channel.add("mpi4py", "4.1.0", depends=["openmpi >=4.0"])
    channel.publish()
    monkeypatch.setenv("GPURESOLVE_CHANNEL", channel.folder.as_uri())
    monkeypatch.setenv("MPI_HOME", str(openmpi))
    result = cli("resolve", "--backend", "conda", "--json", "mpi4py", *flags)
    assert versions(result)["openmpi"] == expected
    assert said in notes(result)
