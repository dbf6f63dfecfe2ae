"""What files say of an interpreter is what it says itself."""

import os
import sys
import venv
from pathlib import Path

import pytest

from gpuresolve.host.interpreter import inspect_python
from gpuresolve.host.interpreter_files import read_python
from gpuresolve.util.errors import BadInput
from support.linking import write_files


def facts(interpreter):
    sites = [folder for folder in interpreter.sys_path if folder.is_dir() and folder.name != "lib-dynload"]
    paths = {kind: interpreter.paths[kind].resolve() for kind in ("purelib", "platlib", "stdlib")}
    return vars(interpreter) | {"sys_path": list(dict.fromkeys(site.resolve() for site in sites)), "paths": paths}


@pytest.mark.parametrize("symlinks", [True, False])
@pytest.mark.parametrize("sees_base", [True, False])
def test_a_venv_reads_as_it_answers(tmp_path, symlinks, sees_base):
    venv.create(tmp_path / "env", symlinks=symlinks, system_site_packages=sees_base)
    (site,) = tmp_path.glob("env/lib/python3*/site-packages")
    write_files(tmp_path, {"src/ignored.pth": "../unseen\n", "unseen/a": "", "base/b.pth": "../more\n", "more/a": ""})
    lines = f"# a remark\n{tmp_path}/src\nmissing\n\nimport site; site.addsitedir({str(tmp_path / 'base')!r})\n"
    write_files(site, {"a.pth": lines})
    python = tmp_path / "env/bin/python"
    assert facts(read_python(python)) == facts(inspect_python(python))


def test_an_installation_reads_as_it_answers():
    python = Path(os.path.realpath(sys.executable))
    assert facts(read_python(python)) == facts(inspect_python(python))


@pytest.mark.parametrize("folder", ["python3.13", "python3.13t"])
def test_a_conda_prefix(tmp_path, folder):
    names = ["bin/python3.13", "conda-meta/python-3.13.2-h0_0.json", f"lib/{folder}/os.py"]
    write_files(tmp_path, dict.fromkeys([*names, f"lib/{folder}/site-packages/README.txt"], ""))
    (tmp_path / "lib/python3.1").symlink_to(folder)
    interpreter = read_python(tmp_path / "bin/python3.13")
    assert (str(interpreter.version), interpreter.free_threaded) == ("3.13.2", folder.endswith("t"))
    assert interpreter.paths["purelib"] == tmp_path / "lib" / folder / "site-packages"


def test_damaged_files_neither_hang_nor_crash(tmp_path):
    write_files(tmp_path, {"bin/python": "", "pyvenv.cfg": "\ufeffversion_info = 3.12.4.final.0\r\n"})
    site = tmp_path / "lib/python3.12/site-packages"
    write_files(site, {"a.pth": b"\xff\0\n" + b"x" * 9000 + b"\nimport site; site.addsitedir('.')\n"})
    os.mkfifo(site / "pipe.pth")
    interpreter = read_python(tmp_path / "bin/python")
    assert (str(interpreter.version), interpreter.sys_path[1:]) == ("3.12.4", (site,))


@pytest.mark.parametrize(
    ("config", "says"), [("", "do not say which Python"), ("implementation = PyPy", "not CPython")]
)
def test_what_cannot_be_read_is_refused(tmp_path, config, says):
    write_files(tmp_path, {"bin/python": "", "pyvenv.cfg": config})
    with pytest.raises(BadInput, match=says):
        read_python(tmp_path / "bin/python")
