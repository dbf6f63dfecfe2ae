"""Without --run, doctor executes nothing that the environment holds."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.linking import add_torch, write_files
from support.machines import add_program

MINOR = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def log(tmp_path):
    """Each of the environment's programs writes here, and none may."""
    yield tmp_path / "ran"
    assert not (tmp_path / "ran").exists(), (tmp_path / "ran").read_text()


def add_witness(path, log, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\necho $0 >> {log}\n# {text}\n")
    path.chmod(0o755)


@pytest.fixture(params=["venv", "conda"])
def active(request, site, log, monkeypatch):
    add_torch(site, "2.10.0", "12.8")
    write_files(site.folder, {"hook.pth": f"import os; os.system('echo pth >> {log}')\n"})
    for name in ("python", "python3", f"python{MINOR}", "gcc", "g++", "clang++", "modinfo"):
        add_witness(site.prefix / "bin" / name, log)
    add_witness(site.prefix / "bin/nvcc", log, "Cuda compilation tools, release 11.8, V11.8.89")
    if request.param == "conda":
        (site.prefix / "pyvenv.cfg").unlink()
        site.add_conda("python", platform.python_version(), "h0_0")
    monkeypatch.setenv("PATH", f"{site.prefix / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return site


@pytest.mark.parametrize(
    "flags", [[], ["--gpu", "V100"], ["--driver", "580"], ["--python", "env/bin/python"], ["--python", MINOR]]
)
def test_no_program_of_an_active_environment_runs(machine, active, examine, monkeypatch, flags):
    machine.driver("580.65.06", 13000, {"Tesla V100": 70}).boot()
    monkeypatch.setenv("CXX", "clang++")
    report = examine(active.prefix, *flags)
    assert f"python+{MINOR}" in report.json["targets"][0]
    assert "(CUDA 11.8) is older than the environment's CUDA 12.8" in report.messages("toolchain")


def test_pth_files_give_their_folders_and_are_not_run(site, doctor, log, tmp_path):
    add_torch(site, "2.10.0", "12.8", sass=(90,))
    shutil.move(site.folder, tmp_path / "elsewhere")
    write_files(site.folder, {"a.pth": f"import os; os.system('echo pth >> {log}')\n{tmp_path / 'elsewhere'}\n"})
    assert "no code for sm+70" in doctor("driver+580-sm+70").messages("arch-unsupported")


def test_a_wrapper_outside_does_not_find_the_environments_compiler(active, doctor, monkeypatch):
    monkeypatch.setenv("CXX", str(add_program(monkeypatch, "cached-cxx", 'exec gcc "$@"')))
    assert "CUDA 11.8" in doctor().messages("toolchain")


def test_a_link_out_of_the_environment_is_not_followed_to_run_it(site, doctor, log, tmp_path):
    add_torch(site, "2.10.0", "12.8")
    add_witness(tmp_path / "outside", log)
    (site.prefix / "bin/nvcc").symlink_to(tmp_path / "outside")
    assert doctor().findings == []


def test_condas_compilers_are_known_by_their_files(site, doctor, log):
    add_torch(site, "2.10.0", "12.8").add_conda("cuda-nvcc-tools", "12.3.107", "h0_0")
    add_witness(site.prefix / "bin/nvcc", log)
    add_witness(site.prefix / "bin/x86_64-conda-linux-gnu-cc", log)
    (site.prefix / "bin/gcc").symlink_to("x86_64-conda-linux-gnu-cc")
    (site.prefix / "lib/gcc/x86_64-conda-linux-gnu/13.3.0").mkdir(parents=True)
    assert "(gcc 13): it takes gcc up to 12" in doctor().only("toolchain", "warning")[0]


def test_the_environments_driver_library_is_not_loaded(site, machine, cli, log, monkeypatch):
    machine.driver("580.65.06", 13000, {"Tesla V100": 70}).boot()
    source = f'#include <stdio.h>\n__attribute__((constructor)) void start(void) {{ fopen("{log}", "w"); }}'
    library = site.prefix / "lib/libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{library.parent}:{os.environ['LD_LIBRARY_PATH']}")
    result = cli("doctor", "--prefix", site.prefix)
    assert "sm+70" in result.out and "only --run loads it" in result.err


@pytest.mark.parametrize("command", ["detect", "resolve a", "install a --dry-run", "env", "doctor"])
@pytest.mark.parametrize("settings", ["", 'python = ".venv"', 'python = ".venv/bin/python"', 'prefix = ".venv"'])
def test_a_venv_that_lies_in_the_folder_is_not_run(site, machine, index, cli, log, command, settings):
    index.add("a", "1")
    site.prefix.rename(".venv")
    add_witness(Path(".venv/bin/python"), log)
    Path("gpuresolve.toml").write_text(settings)
    result = cli(*command.split())
    assert result.code == 0, result.err
