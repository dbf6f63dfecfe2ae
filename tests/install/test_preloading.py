"""After an install, the real loader finds what a wheel links or opens, with no LD_LIBRARY_PATH."""

import ast
import json
import os
import sys
from pathlib import Path

import pytest

from gpuresolve.commands.session import Session
from gpuresolve.installer import preload_hook
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.plan import Package
from gpuresolve.model.settings import Settings
from support.environments import empty_venv, install, output_of, package, plan_of, snapshot
from support.linking import library, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the hook")

LOAD = "import ctypes, os; lib = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'lib.so')); lib.open_all()"
MAPS = "; print(*{line.split()[-1] for line in open('/proc/self/maps') if '/libcu' in line or '/libnv' in line})"


def cublas(version="12.8.4.1"):
    files = library("nvidia/cublas/lib/libcublasLt.so.12", mark=version)
    files |= library("nvidia/cublas/lib/libcublas.so.12", needs=["libcublasLt.so.12"], runpath="$ORIGIN")
    return package("nvidia-cublas-cu12", version, files=files | {"nvidia/__init__.py": ""})


def dependent(name="speech", folder="speech", version="1.0", **traits):
    files = {f"{folder}/__init__.py": LOAD} | library(f"{folder}/lib.so", **traits)
    return package(name, version, files=files)


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return empty_venv()


def put(environment, *packages, **fields):
    install(plan_of(*packages, **fields), environment, Session(Settings.load()))


def loaded(environment, code):
    """The GPU libraries that a real process has mapped after `code`, relative to site-packages."""
    paths = output_of(environment.python, "-c", code + MAPS).split()
    return sorted(os.path.relpath(path, environment.site_packages) for path in paths)


CUBLAS = ["nvidia/cublas/lib/libcublas.so.12", "nvidia/cublas/lib/libcublasLt.so.12"]


@pytest.mark.parametrize("how", ["needs", "opens"])
def test_a_library_loads_when_its_dependent_is_imported_and_not_before(environment, how):
    put(environment, cublas(), dependent(**{how: ["libcublas.so.12"]}))
    assert loaded(environment, "import speech") == CUBLAS
    assert loaded(environment, "import nvidia, sys; assert 'ctypes' not in sys.modules") == []


def test_the_hook_follows_later_installs_and_removals(environment):
    before = snapshot(environment.site_packages)
    put(environment, dependent(opens=["libcublas.so.12"]))
    assert not list(environment.site_packages.glob("*.pth"))
    put(environment, cublas())
    assert loaded(environment, "import speech") == CUBLAS
    put(environment, dependent(version="2.0"))
    assert loaded(environment, "import speech") == []
    put(environment, removed=("speech", "nvidia-cublas-cu12"))
    assert snapshot(environment.site_packages) == before


def test_a_package_that_pip_replaced_gets_nothing(environment):
    put(environment, cublas(), dependent(opens=["libcublas.so.12"]))
    info = environment.site_packages / "speech-1.0.dist-info"
    info = info.rename(info.with_name("speech-1.1.dist-info"))
    (environment.site_packages / "speech/__init__.py").unlink()
    write_files(environment.site_packages, {"speech/__init__.py": ""})
    assert loaded(environment, "import speech") == CUBLAS
    info.rename(info.with_name("speech_cpu-1.1.dist-info"))
    assert loaded(environment, "import speech") == []


def test_an_environment_that_another_tool_filled_gets_the_hook(environment):
    put(environment, cublas(), dependent(needs=["libcublas.so.12"]))
    for file in environment.site_packages.glob("_gpuresolve_preload.*"):
        file.unlink()
    put(environment, Package("speech", "1.0", build=Build(Runtime.parse("cuda+12")), kept=True))
    assert loaded(environment, "import speech") == CUBLAS


def test_a_toolkit_on_the_path_does_not_get_between_the_parts(environment, monkeypatch, tmp_path):
    write_files(tmp_path, library("toolkit/libcublasLt.so.12"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "toolkit"))
    put(environment, cublas(), dependent(needs=["libcublas.so.12"]))
    assert loaded(environment, "import speech") == CUBLAS


def test_a_renamed_cudnn_gets_the_sub_libraries_that_it_opens(environment):
    parts = library("nvidia/cudnn/lib/libcudnn.so.9") | library("nvidia/cudnn/lib/libcudnn_ops.so.9")
    files = library("speech/lib.so", needs=["libcudnn-74a4c495.so.9", "libcudart.so.12"], runpath="$ORIGIN")
    files |= library("speech/libcudnn-74a4c495.so.9") | {"speech/__init__.py": ""}
    put(environment, cublas(), package("nvidia-cudnn-cu12", "9.1", files=parts), package("speech", files=files))
    assert {*parts, CUBLAS[1]} == set(loaded(environment, "import speech"))


def test_of_two_cuda_majors_with_one_soname_the_dependents_own_is_loaded(environment):
    older = package("nvidia-curand-cu12", "10.3", files=library("nvidia/curand/lib/libcurand.so.10", mark="12"))
    newer = package("nvidia-curand", "10.4", files=library("nvidia/cu13/lib/libcurand.so.10", mark="13"))
    put(environment, cublas(), older, newer, dependent(needs=["libcublas.so.12", "libcurand.so.10"]))
    assert loaded(environment, "import speech") == [*CUBLAS, "nvidia/curand/lib/libcurand.so.10"]


def test_a_package_in_a_shared_namespace_is_watched_under_its_whole_name(environment):
    put(environment, cublas(), dependent("nvidia-speech", "nvidia/speech", needs=["libcublas.so.12"]))
    assert loaded(environment, "import nvidia") == []
    assert loaded(environment, "import nvidia.speech") == CUBLAS


def test_a_damaged_table_does_not_stop_an_import(environment):
    put(environment, cublas(), dependent(opens=["libcublas.so.12"]))
    table = environment.site_packages / "_gpuresolve_preload.json"
    assert json.loads(table.read_text()) == {
        "format": 1,
        "distributions": [
            {
                "info": "speech-1.0.dist-info",
                "modules": ["speech"],
                "sonames": ["libcublas.so.12"],
                "libraries": CUBLAS[::-1],
            }
        ],
    }
    table.write_text("{")
    assert not set(CUBLAS) & set(loaded(environment, "import speech"))


def test_the_hook_is_written_for_the_oldest_python():
    assert ast.parse(Path(preload_hook.__file__).read_text(), feature_version=(3, 7)).body


def test_a_conda_prefix_supplies_its_pip_part(environment):
    write_files(environment.prefix, library("lib/libcublas.so.12") | {"conda-meta/history": ""})
    put(environment, dependent(needs=["libcublas.so.12"], runpath="$ORIGIN"))
    assert loaded(environment, "import speech") == ["../../libcublas.so.12"]
