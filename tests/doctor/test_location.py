"""Environments that were moved or copied."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuresolve.commands.pack.interpreter import BasePython
from gpuresolve.installer.quoting import shebang
from support.linking import Site, write_files


@pytest.mark.parametrize("name", ["old", "o l d"])
def test_a_moved_venv_and_its_fix(examine, ld_cache, tmp_path, name):
    old = Site(tmp_path / name).prefix
    write_files(old, {"bin/pip": shebang(f"{old}/bin/python3") + "\n"})
    assert examine(old).findings == []
    new = old.rename(tmp_path / "new")
    message, fix = examine(new).only("moved-environment", "warning")
    assert f"(bin/activate and bin/pip) still point to {old}," in message
    subprocess.run(fix, shell=True, check=True)
    assert examine(new).findings == []


def test_a_copy_still_uses_the_original(examine, site, tmp_path):
    shutil.copytree(site.prefix, tmp_path / "copy", symlinks=True)
    assert examine(tmp_path / "copy").only("moved-environment", "warning")[1] == ""


def test_a_moved_conda_prefix(examine, ld_cache, tmp_path):
    write_files(tmp_path / "new", {"conda-meta/history": "", "bin/pydoc3": f"#!{tmp_path}/old/bin/python3.12\n"})
    assert f"{tmp_path}/old" in examine(tmp_path / "new").only("moved-environment", "warning")[0]


def test_a_relocatable_venv_may_move(examine, site, tmp_path):
    folder = """"$(dirname -- "$(realpath -- "$0")")\""""
    scripts = {"bin/activate": f"VIRTUAL_ENV=''{folder}''\n", "bin/other": "#!/usr/bin/python3\n"}
    write_files(site.prefix, scripts | {"bin/pip": f"#!/bin/sh\n'''exec' {folder}/'python' \"$0\"\n"})
    assert examine(site.prefix.rename(tmp_path / "new")).findings == []


@pytest.mark.parametrize("flags", [(), ("--at", "/opt/env")])
def test_a_pack_may_be_unpacked_anywhere(cli, examine, site, tmp_path, monkeypatch, flags):
    python = Path(sys.executable).resolve()
    monkeypatch.setattr("gpuresolve.commands.pack.packing.base_python", lambda _: BasePython(python, ()))
    write_files(site.prefix, {"bin/pip": shebang(f"{site.prefix}/bin/python") + "\n"})
    assert cli("pack", "--prefix", site.prefix, "-o", "env.tar", *flags).code == 0
    subprocess.run("mkdir new && tar -xf env.tar -C new", shell=True, check=True)
    assert examine("new").findings == []
