import os

import pytest

MPICH = '#define MPICH_VERSION "4.2.1"\n'


def detected(cli):
    local = cli("detect", "--json").json["local"]
    return [
        (mpi["name"], mpi["version"], mpi.get("build", {}).get("runtime")) for mpi in local if "libmpi" in mpi["path"]
    ]


@pytest.mark.parametrize(
    ("variable", "place"),
    [("LD_LIBRARY_PATH", "lib"), ("PATH", "bin"), ("MPI_HOME", ""), ("MPI4PY_LIBMPI", "lib/libmpi.so.40")],
)
def test_a_module_is_found_by_whatever_it_sets(cli, openmpi, monkeypatch, variable, place):
    assert detected(cli) == []
    monkeypatch.setenv(variable, str(openmpi / place), prepend=os.pathsep)
    assert detected(cli) == [("openmpi", "4.1.6", "cuda")]
    assert "CUDA-aware" in cli("detect").out


@pytest.mark.parametrize(
    ("soname", "header", "needs", "expected"),
    [
        ("libmpich.so.12", MPICH, [], [("mpich", "4.2.1", "cpu")]),
        ("libmpi.so.12", MPICH, ["libamdhip64.so.6"], [("mpich", "4.2.1", "rocm")]),
        ("libmpi.so.12", None, [], [("mpich", "0", None)]),
        ("libmpi.so.12", MPICH + '#define I_MPI_VERSION "2021.13.0"', [], [("intel-mpi", "2021.13.0", None)]),
        ("libmpi.so.12", MPICH + '#define MVAPICH2_VERSION "2.3.7"', ["libcuda.so.1"], [("mvapich", "2.3.7", "cuda")]),
        ("libmpi_gnu_123.so.12", MPICH + "#define CRAY_MPICH_VERSION 8.1.28", [], [("cray-mpich", "8.1.28", None)]),
        # Open MPI 1.10 had MPICH's soname, and another ABI.
        ("libmpi.so.12", None, ["libopen-pal.so.13"], []),
    ],
)
def test_implementations_are_told_apart(cli, make_mpi, monkeypatch, soname, header, needs, expected):
    monkeypatch.setenv("MPI_HOME", str(make_mpi(soname, header, needs=needs)))
    assert detected(cli) == expected


def test_an_environments_mpi_and_a_damaged_one_do_not_count(cli, make_mpi, monkeypatch):
    of_conda = make_mpi("libmpi.so.12", MPICH, {"conda-meta/history": ""})
    damaged = make_mpi("libmpi.so.40", None, {"lib/libmpi.so.40": "INPUT(nothing)"})
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{of_conda}/lib:{damaged}/lib")
    assert detected(cli) == []
