"""`env --format modulefile` under the real Lmod, and the compiler that a user chose."""

import os
import subprocess
from pathlib import Path

import pytest

from gpuresolve.host.local.chosen_compiler import may_compile
from gpuresolve.host.local.modulefiles import modulefile
from support import installs
from support.environments import empty_venv

LMOD = Path(os.environ.get("LMOD_CMD", "/usr/share/lmod/lmod/libexec/lmod"))
needs_lmod = pytest.mark.skipif(not LMOD.exists(), reason="needs Lmod")
FILES = {"modulefile": "modules/demo/1", "lua": "modules/demo/1.lua"}


def under_lmod(text, format, commands):
    installs.write(Path(FILES[format]), text)
    program = f'module() {{ eval "$({LMOD} bash "$@")"; }}; module load demo; {commands}'
    variables = {"MODULEPATH": os.path.abspath("modules"), "PATH": os.defpath, "HOME": os.getcwd(), "LANG": "C.UTF-8"}
    return subprocess.check_output(["bash", "-c", program], env=variables, text=True).splitlines()


@needs_lmod
@pytest.mark.parametrize("format", FILES)
def test_a_module_loads_and_unloads_without_its_authors_paths(cli, format, monkeypatch):
    prefix = empty_venv().prefix
    monkeypatch.setenv("PATH", f"/home/admin/bin:{prefix}/bin:{os.defpath}")
    text = cli("env", "--format", format, "--prefix", prefix, "--gpu", "V100", "--gpu", "H100").out
    show = 'echo "$PATH $VIRTUAL_ENV $CUDAARCHS"'
    loaded, unloaded = under_lmod(text, format, f"{show}; module unload demo; {show}")
    assert loaded.startswith(f"{prefix}/bin:") and loaded.endswith(f"{os.defpath} {prefix} 70;90")
    assert "admin" not in loaded and unloaded.strip() == os.defpath


@needs_lmod
@pytest.mark.parametrize("format", FILES)
def test_values_stay_text(format):
    value = 'a\'b "c" [exec touch made] $HOME {x `touch made` ]] \\ é'
    assert under_lmod(modulefile({"VALUE": value}, format), format, "printenv VALUE") == [value]


def test_a_chosen_compiler_is_kept_and_told_of_a_split_sdk(cli, tmp_path, monkeypatch):
    home, maths = installs.runtime(tmp_path / "sdk/cuda/12.4"), installs.maths(tmp_path / "sdk/math_libs/12.4")
    monkeypatch.setenv("NVHPC_ROOT", str(tmp_path / "sdk"))
    monkeypatch.setenv("CUDACXX", "clang++")
    monkeypatch.setenv("CUDAFLAGS", "-O2")
    for _ in range(2):
        variables = cli("env", "--json", "--gpu", "V100").json["variables"]
        assert variables["CUDACXX"] == "clang++"
        assert variables["CUDAFLAGS"] == f"--cuda-path={home} -I{maths}/include -L{maths}/lib64 -Qunused-arguments -O2"
        monkeypatch.setenv("CUDAFLAGS", variables["CUDAFLAGS"])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["python", "train.py"], False),
        (["ls", "build"], False),
        (["/usr/bin/cmake", "-B", "out"], True),
        (["python3", "-m", "pip", "install", "."], True),
        (["sh", "-c", "cd src && make"], True),
    ],
)
def test_which_commands_may_compile(command, expected):
    assert may_compile(command) is expected
