"""Look-alikes of MPI installs and of mpi4py's wheels, on a machine that has neither."""

import os
import sys

import pytest

from gpuresolve.binary.loader_path import LoaderPath
from support.index import LINUX
from support.linking import library, write_files

_STEERING = ("LD_", "MPI", "I_MPI", "EBROOT", "CMAKE_PREFIX_PATH", "LOADEDMODULES")


@pytest.fixture(autouse=True)
def bare_machine(request, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("local installs are found on Linux only")
    for name in [name for name in os.environ if name.startswith(_STEERING)]:
        monkeypatch.delenv(name)
    if not request.node.get_closest_marker("system"):
        cache = LoaderPath().cache
        monkeypatch.setattr(LoaderPath, "cache", {name: cache[name] for name in cache if not name.startswith("libmpi")})
        monkeypatch.setattr(LoaderPath, "default_folders", ())


@pytest.fixture
def make_mpi(tmp_path):
    def make(soname, header=None, files=None, needs=()):
        prefix = tmp_path / "sw" / soname
        everything = library(f"lib/{soname}", defines=["MPI_Get_version"], needs=list(needs)) | (files or {})
        everything |= {"include/mpi.h": header} if header else {}
        write_files(prefix, everything | {"bin/mpicc": "", "bin/mpiexec": ""})
        return prefix

    return make


@pytest.fixture
def openmpi(make_mpi):
    """Open MPI 4.1.6 with CUDA support. It has no search path, so it finds its own parts only through its module."""
    header = "#define OMPI_MAJOR_VERSION 4\n#define OMPI_MINOR_VERSION 1\n#define OMPI_RELEASE_VERSION 6\n"
    files = library("lib/libopen-pal.so.41") | {"include/mpiext/mpiext_cuda_c.h": "#define MPIX_CUDA_AWARE_SUPPORT 1\n"}
    return make_mpi("libmpi.so.40", header, files, ["libopen-pal.so.41"])


@pytest.fixture
def mpi4py_files():
    modules = (("mpich", "libmpi.so.12"), ("openmpi", "libmpi.so.40"))
    return {
        path: data
        for abi, soname in modules
        for path, data in library(
            f"mpi4py/MPI.{abi}.abi3.so", soname=None, needs=[soname], uses=["MPI_Get_version"]
        ).items()
    }


@pytest.fixture
def wheels(index, mpi4py_files):
    index.add("mpi4py", "4.1.0", tag=LINUX, files=mpi4py_files)
    for name, version, soname in (("mpich", "4.3.0", "libmpi.so.12"), ("openmpi", "5.0.8", "libmpi.so.40")):
        index.add(name, version, tag=LINUX, files=library(f"{name}-{version}.data/data/lib/{soname}"))
    return index
