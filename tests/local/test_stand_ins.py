"""When a local library may take a wheel's place, and under which version."""

import dataclasses

import pytest
from packaging.specifiers import SpecifierSet

from gpuresolve.compat.stand_in import can_stand_in, coverage_gap, stand_ins
from gpuresolve.host.local.absence import explain_absence
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import LocalLibrary
from support import installs
from support.plans import target

CUDA_12 = Runtime.parse("cuda+12")
V100 = target("driver+550-sm+70")


def having(*libraries, on=V100):
    return dataclasses.replace(on, local=libraries)


def local(name, version, runtime="cuda+12.4", path="/sw/a"):
    return LocalLibrary(name, version, path, build=Build(runtime and Runtime.parse(runtime)))


@pytest.mark.parametrize(
    ("library", "distribution", "wanted", "version"),
    [
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", "", "9.10.2+local"),
        (local("cudnn", "9.10.2"), "NVIDIA_cuDNN_cu12", ">=9,<10", "9.10.2+local"),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", "==9.10.2.21", "9.10.2.21+local"),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", ">=9.10.2.21", "9.10.2.21+local"),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", "==9.1.0.70,>=9", "9.1.0.70+local"),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", "==9.11.0.98", None),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", "==8.9.2.26", None),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", "<9.10", None),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", "==9.1.0.70,==9.5.1.17", None),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu12", "===latest", None),
        (local("cudnn", "9"), "nvidia-cudnn-cu12", "==9.1.0.70", None),
        (local("cudnn", "9.10.2"), "nvidia-cudnn-cu13", "", None),
        (local("cudnn", "9.10.2", None), "nvidia-cudnn-cu12", "", None),
        (local("cublas", "12.4.5.8"), "nvidia-cublas-cu12", "==12.1.3.1.*", "12.1.3.1+local"),
        (local("cublas", "12.4.5.8"), "nvidia-cublas-cu12", "==12.4.5.9", None),
        (local("cublas", "12.4.5.8"), "nvidia-cublas", "", None),
        (local("cudart", "13.0", "cuda+13.0"), "nvidia-cuda-runtime", "==13.0.96.*", "13.0.96+local"),
        (local("cudart", "13.0", "cuda+13.0"), "nvidia-cuda-runtime-cu12", "", None),
        (local("cupti", "11.8", "cuda+11.8"), "nvidia-cuda-cupti-cu11", "==11.7.101", None),
        (local("nvtx", "12.8", "cuda+12.8"), "nvidia-nvtx-cu12", "==12.1.105", "12.1.105+local"),
        (local("nvtx", "12.9", "cuda+12.9"), "nvidia-nvtx-cu12", "==12.1.105", None),
        (local("cuda", "12.4"), "cuda-toolkit", "", None),
        (local("cudnn", "9.10.2"), "requests", "", None),
    ],
)
def test_same_soname_and_major_and_not_older(library, distribution, wanted, version, rules):
    found = stand_ins(distribution, SpecifierSet(wanted), None, [having(library)], rules)
    assert [str(stand_in.version) for stand_in in found] == ([version] if version else [])


def test_the_runtime_and_every_target_must_agree(rules):
    a, b = local("cudnn", "9.10.2"), local("cudnn", "9.10.2", path="/sw/b")

    def paths(runtime, *targets):
        return [s.library.path for s in stand_ins("nvidia-cudnn-cu12", SpecifierSet(), runtime, targets, rules)]

    assert paths(CUDA_12, having(a, b), having(b, a)) == ["/sw/a", "/sw/b"]
    assert paths(CUDA_12, having(a, b), having(b)) == ["/sw/b"]
    assert paths(CUDA_12, having(a), having(local("cudnn", "9.8.0"))) == []
    assert paths(CUDA_12, having(a), V100) == []
    assert paths(Runtime.parse("cuda+13"), having(a)) == []


@pytest.mark.parametrize(
    ("library", "distribution", "wanted", "requires"),
    [
        (local("cudnn", "9.14.0", "cuda+13"), "nvidia-cudnn-cu13", "", ("nvidia-cublas", "nvidia-cuda-nvrtc")),
        (local("cutensor", "2.2.0"), "cutensor-cu12", "", ("nvidia-cublas-cu12",)),
        (local("cusparse", "12.3.1.170"), "nvidia-cusparse-cu12", "", ("nvidia-nvjitlink-cu12>=12.4",)),
        (local("cusparse", "12.3.1.170"), "nvidia-cusparse-cu12", "==12.1.0.106", ("nvidia-nvjitlink-cu12",)),
        (local("cusparse", "11.7.5.86", "cuda+11.8"), "nvidia-cusparse-cu11", "", ()),
    ],
)
def test_a_stand_in_asks_for_what_it_opens(library, distribution, wanted, requires, rules):
    (found,) = stand_ins(distribution, SpecifierSet(wanted), None, [having(library)], rules)
    assert found.requires == requires


def test_frameworks_and_metadata_stay_downloads(rules):
    keys = ("cudnn", "cublas", "rocm", "torch", "triton", "cuda", "cuda-python")
    assert [key for key in keys if can_stand_in(key, rules)] == ["cudnn", "cublas", "rocm"]


@pytest.fixture
def fedora(tmp_path, session):
    installs.rocm(tmp_path / "usr", release=None, gfx=(), lib="lib64")
    installs.rocblas(tmp_path / "usr/lib64/rocm/gfx9/lib", ["906", "90a"])
    installs.rocblas(tmp_path / "usr/lib64/rocm/gfx11/lib", ["1100", "1101"])
    return session.library_finder().find(tmp_path)


def test_rocm_is_offered_once_with_each_family_of_rocblas(fedora, rules):
    found = stand_ins("rocm", SpecifierSet(), Runtime.parse("rocm+6"), [having(*fedora, on=target("gfx+90a"))], rules)
    assert {stand_in.library.files[-1]: stand_in.library.build.gfx for stand_in in found} == {
        "/usr/lib64/rocm/gfx9/lib/librocblas.so.4": ("gfx906", "gfx90a"),
        "/usr/lib64/rocm/gfx11/lib/librocblas.so.4": ("gfx1100", "gfx1101"),
    }


def test_it_is_said_when_no_family_covers_all_gpus(fedora, rules, session):
    assert coverage_gap("rocm", having(*fedora, on=target("gfx+906,90a")), rules) is None
    mixed = having(*fedora, on=target("gfx+90a,1100"))
    problem = coverage_gap("rocm", mixed, rules)
    assert problem.startswith("no local rocBLAS covers all of gfx+90a,1100: ")
    assert "gfx9/lib/librocblas.so.4 has no code for gfx+1100" in problem
    assert "has no code for gfx+90a" in explain_absence("rocblas", session.library_finder(), targets=[mixed])


@pytest.mark.parametrize(
    ("libraries", "wanted", "said"),
    [
        ([], "", "No local cuDNN was found (looked in CUDNN_ROOT, CUDA_HOME, the loader's path)."),
        ([local("cudnn", "9.10.2")], "", None),
        ([local("cudnn", "9.1.0")], "==9.5.1.17", "The local cuDNN 9.1.0 at /sw/a cannot stand in for ==9.5.1.17."),
        ([local("cudnn", "9.10.2", "cuda+11.8")], "", "The local cuDNN 9.10.2 at /sw/a is built for CUDA 11."),
        (
            [local("cudnn", "9.14.0")],
            "==9.1.0.70",
            "The local cuDNN 9.14.0 at /sw/a is not supported on sm+70 (the vendor's floor is sm+75).",
        ),
    ],
)
def test_absence_is_explained(libraries, wanted, said, session):
    needs = {"wanted": SpecifierSet(wanted), "runtime": CUDA_12, "targets": [having(*libraries)]}
    assert explain_absence("cudnn", session.library_finder(), **needs) == said
    assert explain_absence("cudnn", session.amended(local="never").library_finder(), **needs) is None


def test_a_library_that_only_some_machines_have_is_explained(tmp_path, session, monkeypatch):
    some = [having(local("cudnn", "9.10.2")), V100]
    assert explain_absence("cudnn", session.library_finder(), targets=some).endswith(
        "not every target has it at that path."
    )
    monkeypatch.setenv("CUDNN_ROOT", str(installs.cudnn(tmp_path / "cudnn")))
    assert "--local prefer" in explain_absence("cudnn", session.library_finder(), targets=[V100])
