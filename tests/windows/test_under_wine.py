"""gpuresolve on conda-forge's Python for Windows, under Wine. Python 3.12 crashes in a WMI query under Wine 8."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests.certs

from gpuresolve.host.local.shells import script
from support.device_code import fatbin
from support.dlls import dll
from support.wheels import make_wheel

HERE, COMPILER = Path(__file__).parent, "x86_64-w64-mingw32-gcc"
PROGRAMS = ("wine", "wineserver", COMPILER, "micromamba")
pytestmark = [
    pytest.mark.live,
    pytest.mark.system,
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {', '.join(PROGRAMS)}"),
]


class Windows:
    def __init__(self, root):
        self.python = root / "python"
        self.system32 = root / "wine/drive_c/windows/system32"
        self.environ = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
        self.environ |= {"WINEPREFIX": str(root / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
        self.environ |= {"WINEPATH": f"Z:{self.python}/Library/bin", "LC_ALL": "C.UTF-8"}
        self.environ["GPURESOLVE_CERT"] = f"Z:{os.environ.get('REQUESTS_CA_BUNDLE') or requests.certs.where()}"
        self.environ["GPURESOLVE_NO_VENDOR_INDEXES"] = "1"

    def control(self, *command):
        """Wine's services outlive the command that starts them, and would hold its pipes open."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=self.environ, timeout=180, check=True, **quiet)

    def run(self, *command, code=0):
        pipes = {"input": "", "capture_output": True, "errors": "replace"}
        done = subprocess.run(["wine", *command], env=self.environ, timeout=600, **pipes)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def gpuresolve(self, *arguments, code=0):
        return self.run(self.python / "python.exe", "-m", "gpuresolve", *arguments, code=code)

    def build(self, source, name):
        subprocess.run([COMPILER, "-shared", "-o", self.system32 / name, HERE / source], check=True)


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    root, project = tmp_path_factory.mktemp("windows"), HERE.parent.parent
    windows = Windows(root)
    site = windows.python / "Lib/site-packages"
    create = ["micromamba", "create", "-qy", "--no-rc", "--platform", "win-64", "-c", "conda-forge", "python=3.11"]
    subprocess.run([*create, "-p", windows.python], check=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", sys.executable, "--target", site]
    subprocess.run([*install, "--python-platform=windows", "--python-version=3.11", project], check=True)
    (root / "wine").mkdir()
    windows.control("wineserver", "--persistent")
    try:
        windows.control("wine", "winecfg", "-v", "win10")
        windows.build("random.c", "bcryptprimitives.dll")
        yield windows
    finally:
        windows.control("wineserver", "--kill")


def test_detect_asks_the_drivers_dlls(windows):
    names = ("nvml.dll", "nvcuda.dll")
    for name in names:
        windows.build("driver.c", name)
    try:
        detected = json.loads(windows.gpuresolve("detect", "--json").stdout)
    finally:
        for name in names:
            (windows.system32 / name).unlink()
    assert "windows-x86_64-python+3.11-driver+551.61-cuda+12.4-sm+89" in json.dumps(detected)


def test_install_run_env_and_doctor(windows, tmp_path):
    files = {"solver/__init__.py": "def main(): print('solved')", "solver/setup.sh": "true"}
    files["solver/core.pyd"] = dll(["cudart64_12.dll"], fatbin=fatbin("75"), module="core")
    scripts = {"entry_points.txt": "[console_scripts]\nsolve = solver:main\n"}
    make_wheel(tmp_path, "solver", "1", tag="py3-none-win_amd64", files=files, info=scripts)
    prefix, source = ["--prefix", "R&D env"], ["--no-index", "--find-links", "."]
    installed = windows.gpuresolve("install", "solver", "--gpu", "T4", *prefix, *source)
    assert "changed in the cache" not in installed.stderr
    assert windows.gpuresolve("run", *prefix, "--", "solve").stdout == "solved\n"
    program = "import solver; raise SystemExit(7)"
    windows.gpuresolve("run", *prefix, "--", "python", "-c", program, code=7)
    variables = windows.gpuresolve("env", "--shell", "cmd", *prefix).stdout
    Path("use.bat").write_text(f"{variables}@solve\n", newline="\r\n")
    assert windows.run("cmd", "/c", "use.bat").stdout == "solved\n"
    report = json.loads(windows.gpuresolve("doctor", "--gpu", "RTX 4090", "--json", *prefix, *source, code=1).stdout)
    assert [finding["code"] for finding in report["findings"]] == ["arch-unsupported", "unchecked"]


def test_sync_installs_and_removes(windows, tmp_path):
    for name in ("first", "second"):
        make_wheel(tmp_path, name, "1")
    for name in ("first", "second"):
        Path("pyproject.toml").write_text(f'[project]\nname = "app"\nversion = "1"\ndependencies = ["{name}"]\n')
        windows.gpuresolve("sync", "--cpu", "--no-index", "--find-links", ".")
    assert [path.name for path in Path(".venv/Lib/site-packages").glob("[fs]*-1.dist-info")] == ["second-1.dist-info"]


def test_conda_packages_are_refused_before_any_solve(windows):
    refused = windows.gpuresolve("install", "zlib", "--backend", "conda", "--cpu", "--offline", code=2)
    assert "does not install conda packages on Windows" in refused.stderr


def test_cmd_reads_values_back(windows):
    value = 'a & echo b | c > d %OS% ^ (e) "f" !g!'
    Path("values.bat").write_bytes(f"{script({'SAMPLE': value}, 'cmd')}@set SAMPLE\r\n".encode())
    assert windows.run("cmd", "/c", "values.bat").stdout == f"SAMPLE={value}\n"


@pytest.mark.heavy
def test_pypis_torch_is_refused_for_a_gpu(windows):
    windows.gpuresolve("install", "torch", "--cpu")
    report = json.loads(windows.gpuresolve("doctor", "--gpu", "RTX 4090", "--json", code=1).stdout)
    assert "CPU" in report["findings"][0]["message"]
