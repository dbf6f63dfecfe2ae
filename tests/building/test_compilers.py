"""A CUDA build gets its project's GPU options, and an nvcc that suits the targets."""

from pathlib import Path

import pytest

from gpuresolve.build.compilers import releases_to_fetch
from gpuresolve.model.build import Runtime
from gpuresolve.rules.source_builds import COMPILERS
from support import installs
from support.plans import target
from support.projects import calls, make_sdist
from support.wheels import metadata

SETUP = "seen.update({name: os.environ.get(name) for name in ('CMAKE_ARGS', 'CUDACXX')})"
RULES = """
[recipe.kernels]
gpu_builds = [{ runtime = "cuda", variables = { CMAKE_ARGS = "-DGPU=%s -DARCHS={sm}" }, source = "its manual" }]
"""


@pytest.mark.parametrize(
    ("runtime", "gpus", "best"),
    [
        ("cuda+12", "driver+550-cuda+12.4-sm+75", "12.4"),
        ("cuda+12.1", "driver+580-cuda+13.0-sm+90", "12.1"),
        ("cuda", "driver+580-cuda+13.0-sm+70", "12.9"),
        ("cuda", "driver+580-cuda+13.0-sm+90", "13.0"),
        ("cuda+12.6", "driver+570-cuda+12.8-sm+120", "12.8"),
    ],
)
def test_the_toolkit_knows_the_gpus_and_is_no_newer_than_need_be(rules, runtime, gpus, best):
    assert releases_to_fetch(Runtime.parse(runtime), [target(gpus)], rules)[0].number == best


@pytest.mark.parametrize(
    ("file", "text", "uses_nvcc"),
    [
        ("CMakeLists.txt", "project(tiny LANGUAGES CXX CUDA)", True),
        ("CMakeLists.txt", "enable_language(CUDA)", True),
        ("setup.py", "CUDAExtension('tiny', ['tiny.cu'])", True),
        ("meson.build", "project('tiny', 'cuda')", True),
        ("CMakeLists.txt", "project(barracuda LANGUAGES C)", False),
    ],
)
def test_only_a_build_that_names_cuda_gets_a_compiler(rules, file, text, uses_nvcc):
    Path(file).write_text(text)
    assert not rules[COMPILERS]["nvcc"].is_used_by(Path())
    Path("tiny.cu").touch()
    assert rules[COMPILERS]["nvcc"].is_used_by(Path()) == uses_nvcc


@pytest.fixture
def kernels(links, monkeypatch):
    make_sdist(links, "kernels", "1", files={"setup.py": SETUP}, pkg_info=metadata("kernels", "1"))
    Path("rules.toml").write_text(RULES % "ON")
    monkeypatch.setenv("GPURESOLVE_RULES", str(Path("rules.toml").absolute()))


def test_a_recipe_shapes_the_build_and_its_cache_key(kernels, install, installed_json, monkeypatch):
    home = Path("cuda-12.4").absolute()
    installs.toolkit(home)
    monkeypatch.setenv("CUDA_HOME", str(home))
    monkeypatch.setenv("CMAKE_ARGS", "-DMINE=1")
    gpus = ("--gpu", "T4", "--gpu", "A100", "--driver", "550")
    install("kernels", *gpus)
    seen = installed_json("kernels/seen.json")
    assert seen == {"CMAKE_ARGS": "-DGPU=ON -DARCHS=75;80 -DMINE=1", "CUDACXX": str(home / "bin/nvcc")}
    Path("rules.toml").write_text(RULES % "YES")
    install("kernels", *gpus, prefix="again")
    assert calls() == ["kernels wheel"] * 2


def test_with_no_compiler_to_be_had_it_does_not_build_for_the_cpu_instead(kernels, cli, monkeypatch):
    monkeypatch.setattr("gpuresolve.host.local.find.LibraryFinder.find_with", lambda *arguments: ())
    result = cli("install", "kernels", "--prefix", "env", "--gpu", "T4", "--driver", "550")
    assert result.code and "no nvcc for CUDA" in result.err and "CUDA_HOME" in result.err
    assert not calls()


@pytest.mark.heavy
@pytest.mark.parametrize(("driver", "major"), [("550", "12"), ("580", "13")])
def test_a_real_kernel_is_compiled_with_a_fetched_nvcc(cli, monkeypatch, driver, major):
    monkeypatch.setattr("gpuresolve.host.local.find.LibraryFinder.find_with", lambda *arguments: ())
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["scikit-build-core"]\n'
        'build-backend = "scikit_build_core.build"\n[project]\nname = "tiny"\nversion = "1"\n',
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(tiny LANGUAGES CXX CUDA)\n"
        "add_library(tiny SHARED tiny.cu)\ninstall(TARGETS tiny DESTINATION tiny)\n",
        "tiny.cu": "__global__ void fill(int *out) { *out = 1; }\n",
    }
    for name, text in files.items():
        installs.write(Path("tiny", name), text)
    result = cli("install", "./tiny", "--prefix", "env", "--gpu", "T4", "--driver", driver)
    assert result.code == 0, result.err
    report = cli("scan", next(Path("env").glob("lib/*/site-packages/tiny/libtiny.so"))).out
    assert "sm_75" in report and f"CUDA {major}." in report


def test_a_back_end_that_cannot_give_metadata_without_nvcc_gets_one(cli, links, monkeypatch):
    home = Path("cuda-12.4").absolute()
    installs.toolkit(home)
    monkeypatch.setenv("CUDA_HOME", str(home))
    monkeypatch.delenv("CUDACXX", raising=False)
    make_sdist(links, "kernels", "1", files={"setup.py": "nvcc = os.environ['CUDACXX']", "kernel.cu": ""})
    assert cli("resolve", "kernels", "--gpu", "T4", "--driver", "550").code == 0
