"""Modules that are available but not loaded, with the real Lmod."""

import os
import shlex
import subprocess
import sys

import pytest
from packaging.specifiers import SpecifierSet

from gpuresolve.host.local.absence import explain_absence
from gpuresolve.model.build import Runtime
from support import installs
from support.plans import target

LMOD = "/usr/share/lmod/lmod/libexec/lmod"
pytestmark = [pytest.mark.system, pytest.mark.skipif(not os.path.exists(LMOD), reason="needs Debian's lmod")]


@pytest.fixture(autouse=True)
def site(bare_machine, tmp_path, monkeypatch):
    modules = tmp_path / "modules"
    for version, cuda in (("9.10.2", "12.4"), ("9.14.0", "12.9"), ("9.8.0", "11.8")):
        prefix = installs.cudnn(tmp_path / "sw/cuDNN" / version, version, cuda)
        text = f'local root = pathJoin("{prefix.parent}", myModuleVersion())\nprepend_path("CMAKE_PREFIX_PATH", root)\n'
        installs.write(modules / f"cuDNN/{version}.lua", text)
    installs.write(modules / "cuDNN/9.99.lua", 'LmodError("for licensed users only")')
    toolkit = installs.toolkit(tmp_path / "sw/toolkit")
    installs.write(modules / "libs/cuda/12.4", f"#%Module\nprepend-path LD_LIBRARY_PATH {toolkit}/lib64\n")
    for name, value in {"LMOD_CMD": LMOD, "MODULEPATH": str(modules), "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("key", "gpu", "cuda", "module"),
    [
        ("cudnn", 90, 12, "cuDNN/9.14.0"),
        ("cudnn", 70, 12, "cuDNN/9.10.2"),
        ("cudnn", 70, 11, "cuDNN/9.8.0"),
        ("cublas", 70, 12, "libs/cuda/12.4"),
    ],
)
def test_the_newest_module_that_would_do_is_named(key, gpu, cuda, module, session):
    said = explain_absence(
        key, session.library_finder(), runtime=Runtime("cuda", (cuda,)), targets=[target(f"driver+580-sm+{gpu}")]
    )
    assert said.startswith("No local ")
    assert said.endswith(f"which would do: module load {module}")


def test_no_module_is_named_when_none_would_do(session):
    assert "module" not in explain_absence("cudnn", session.library_finder(), wanted=SpecifierSet(">=9.20"))
    assert "module" not in explain_absence("cutensor", session.library_finder())


def test_a_module_older_than_a_pin_is_named_with_a_reservation(session):
    said = explain_absence("cublas", session.library_finder(), wanted=SpecifierSet("==12.8.4.1"))
    assert said.endswith("cuBLAS 12.4.5.8, which may suit a release with another pin: module load libs/cuda/12.4")


def test_the_advice_works(tmp_path):
    install = f"{shlex.quote(sys.executable)} -m gpuresolve resolve cudnn --local only --gpu V100 --driver 550"
    load = 'eval "$($LMOD_CMD sh load {})"; '
    before = subprocess.run(["sh", "-c", load.format("libs/cuda") + install], capture_output=True, text=True)
    assert before.returncode == 1
    assert "module load cuDNN/9.10.2" in before.stderr
    after = subprocess.run(
        ["sh", "-c", load.format("libs/cuda cuDNN/9.10.2") + install], capture_output=True, text=True
    )
    assert after.returncode == 0, after.stderr
    assert "9.10.2+local" in after.stdout


@pytest.mark.parametrize("variable", ["LMOD_REDIRECT", "LMOD_COLORIZE"])
def test_a_sites_way_of_showing_modules_hides_none(session, monkeypatch, variable):
    monkeypatch.setenv(variable, "yes")
    assert explain_absence("cudnn", session.library_finder()).endswith("module load cuDNN/9.14.0")
