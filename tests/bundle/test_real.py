"""Bundles from the real registries, installed with the network cut and an empty cache."""

import os
import shutil
import subprocess
import sys

import pytest

V100 = ("--gpu", "V100", "--driver", "580")


@pytest.fixture
def offline(tmp_path):
    """Runs a command in a network namespace of its own, with only the system's programs on PATH."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("needs unshare -n")

    def call(*command):
        variables = {"PATH": os.defpath, "HOME": str(tmp_path / "home"), "PYTHONPATH": os.getenv("PYTHONPATH", "")}
        done = subprocess.run(["unshare", "-n", *command], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield call
    for name in ("bundle", "env", "home"):
        shutil.rmtree(tmp_path / name, ignore_errors=True)


def prefetch(cli, *arguments):
    result = cli("prefetch", *arguments, "-o", "bundle", "--no-cache")
    assert result.code == 0, result.err


@pytest.mark.live
def test_a_node_needs_neither_gpuresolve_nor_python(cli, offline):
    prefetch(cli, "markupsafe", "--python", "3.13", "--with-gpuresolve", "--with-python")
    offline("sh", "bundle/gpuresolve", "install", "--from", "bundle", "--prefix", "env")
    shutil.rmtree("bundle")
    assert offline("env/bin/python", "-c", "import markupsafe._speedups, sys; print(sys.version)").startswith("3.13.")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("arguments", "modules"),
    [(["torch-stack"], "torch, torchvision, torchaudio"), (["pytorch", "--backend", "conda"], "torch")],
    ids=["pip", "conda"],
)
def test_torch_for_a_v100(cli, offline, arguments, modules):
    prefetch(cli, *arguments, *V100)
    offline(sys.executable, "-m", "gpuresolve", "install", "--from", "bundle", "--prefix", "env", *V100)
    assert "sm_70" in offline("env/bin/python", "-c", f"import {modules}; print(torch._C._cuda_getArchFlags())")


@pytest.mark.heavy
@pytest.mark.system
@pytest.mark.skipif(not shutil.which("mpicc"), reason="needs an MPI with its headers")
def test_mpi4py_is_built_on_the_node_against_its_mpi(cli, offline):
    prefetch(cli, "mpi4py", "--no-binary", "mpi4py", "--cpu")
    offline("env", "CFLAGS=-O0", sys.executable, "-m", "gpuresolve", "install", "--from", "bundle", "--prefix", "env")
    script = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.Get_library_version())"
    assert offline("env/bin/python", "-c", script).startswith(("Open MPI", "MPICH"))
