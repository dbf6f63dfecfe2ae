"""`pack`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuresolve.commands.pack.interpreter import BasePython
from gpuresolve.commands.pack.relocation import Prefix, with_prefix, with_relative_shebang
from gpuresolve.installer.quoting import shebang
from support.environments import empty_venv, snapshot
from support.installs import write


def in_bash(commands):
    return subprocess.check_output(["bash", "-euc", commands], text=True).splitlines()


@pytest.mark.parametrize("name", ["env.tar.gz", "env.sqsh"])
def test_a_venv_works_elsewhere_and_says_what_it_needs(cli, index, name, tmp_path, monkeypatch):
    if name.endswith("sqsh") and not shutil.which("mksquashfs"):
        pytest.skip("needs squashfs-tools")
    # Carrying the interpreter takes seconds; the live test does.
    python = Path(sys.executable).resolve()
    monkeypatch.setattr("gpuresolve.commands.pack.packing.base_python", lambda _: BasePython(python, ()))
    entry_points = {"entry_points.txt": "[console_scripts]\nwhere = demo:main\n"}
    index.add("demo", "1.0", files={"demo.py": "import sys\ndef main(): print(sys.prefix)"}, info=entry_points)
    site = empty_venv().site_packages
    assert cli("install", "demo", "--cpu", "--prefix", "env").code == 0
    (site / "libcudnn.so.9").symlink_to(write(tmp_path / "cudnn/libcudnn.so.9", "local"))
    write(site / "project.pth", f"{tmp_path}/project\n{tmp_path}/env/share\n")
    write(tmp_path / "env/share/settings.ini", f"data = {tmp_path}/env/share")
    before = snapshot("env")
    result = cli("pack", "--prefix", "env", "-o", name, "--json").json
    assert result["needs"] == [str(python), f"{tmp_path}/cudnn", f"{tmp_path}/project"]
    assert result["unmoved"] == ["share/settings.ini"]
    assert snapshot("env") == before
    shutil.rmtree("env")
    opening = f"unsquashfs -d 'a b' {name} >&2" if name.endswith("sqsh") else f"mkdir 'a b'; tar -xf {name} -C 'a b'"
    using = "ln -s 'a b/bin/where' link; ./link; . 'a b/bin/activate'; where; cat 'a b'/lib/*/*/libcudnn.so.9; echo"
    lines = in_bash(f"{opening}; {using}; deactivate; echo ${{VIRTUAL_ENV-unset}}")
    assert lines == [f"{tmp_path}/a b", f"{tmp_path}/a b", "local", "unset"]


@pytest.mark.parametrize("prefix", ["/old", "/it's old"])
def test_a_script_keeps_its_docstring(prefix, tmp_path):
    script = shebang(f"{prefix}/bin/python") + '\n"Usage."\nfrom __future__ import annotations\nprint(__doc__)\n'
    write(tmp_path / "bin/tool", with_relative_shebang(script.encode(), Prefix(Path(prefix)), "..")).chmod(0o755)
    (tmp_path / "bin/python").symlink_to(sys.executable)
    assert in_bash("bin/tool 2>&1") == ["Usage."]


def test_a_binary_keeps_its_size():
    binary, prefix = b"\0/old/ssl" + bytes(9) + b"/older\0", Prefix(Path("/old"))
    assert with_prefix(binary, prefix, b"/opt/new", 12) == b"\0/opt/new/ssl" + bytes(5) + b"/older\0"
    assert with_prefix(binary, prefix, b"/opt/much/too/long", 12) == binary


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "env.zip"], "should end in one of"),
        (["-o", "env/env.tar"], "inside the environment"),
        (["-o", "env.tar", "--at", "/a b"], "plain characters"),
        (["-o", "env.tar", "--prefix", "nothing"], "not a virtual environment"),
    ],
)
def test_bad_input(cli, flags, message):
    empty_venv()
    result = cli("pack", "--prefix", "env", *flags)
    assert result.code == 2 and message in result.err


@pytest.mark.live
@pytest.mark.parametrize("kind", ["conda", "venv"])
def test_a_pack_outlives_the_python_that_it_came_from(cli, kind, tmp_path):
    assert cli("install", "python=3.12", "pip", "--backend", "conda", "--cpu", "--prefix", "conda").code == 0
    assert cli("install", "pip", "--cpu", "--python", "conda/bin/python", "--prefix", "venv").code == 0
    assert cli("pack", "--prefix", kind, "-o", "env.tar", "--json").json["needs"] == []
    lines = in_bash(
        "rm -r conda venv; mkdir new; tar -xf env.tar -C new; new/bin/python -c 'import ssl'; new/bin/pip -V"
    )
    assert f"{tmp_path}/new/lib/python3.12/site-packages/pip" in lines[0]
