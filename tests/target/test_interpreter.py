"""Finding interpreters and asking them."""

import sys
import venv
from pathlib import Path

import pytest

from gpuresolve.host.interpreter import find_python, inspect_python
from gpuresolve.util.errors import BadInput
from support.machines import add_program

MINOR = f"{sys.version_info.major}.{sys.version_info.minor}"


def test_an_environment_is_found_by_its_folder_and_describes_itself(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    Path("json.py").write_text("raise SystemExit('the working folder must not be imported from')")
    interpreter = inspect_python(find_python("env"))
    assert (interpreter.prefix, interpreter.is_venv, interpreter.externally_managed) == (tmp_path / "env", True, False)
    assert interpreter.version.release == sys.version_info[:3]
    assert interpreter.paths["purelib"] in interpreter.sys_path


def test_a_version_is_found_only_if_every_number_agrees():
    assert find_python(MINOR) == Path(sys.executable)
    assert find_python(f"{MINOR}.99") is None


def test_a_shim_that_fails_is_passed_over(monkeypatch):
    add_program(monkeypatch, "python3.77", "exit 127")
    assert find_python("3.77") is None


def test_another_program_is_not_taken_for_python(monkeypatch):
    with pytest.raises(BadInput, match="is not a working Python 3: unknown option"):
        inspect_python(add_program(monkeypatch, "python", "echo 42; echo unknown option >&2"))
