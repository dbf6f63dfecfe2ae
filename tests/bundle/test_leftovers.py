"""What an install from a bundle leaves on the node."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.fleets import use_channel, version_in


@pytest.mark.parametrize("options", [[], ["--with-python"]], ids=["pip", "conda"])
def test_nothing_stays_in_the_home_folder(cli, index, tmp_path, monkeypatch, options):
    use_channel(tmp_path / "channel", monkeypatch)
    index.add("small", "1.0")
    assert cli("prefetch", "small", *options, "-o", "bundle").code == 0
    Path("home").mkdir()
    Path("job/.env.gpuresolve-cache-killed").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name)
    for dry_run in (["--dry-run"], []):
        assert cli("install", "--from", "bundle", "--prefix", "job/env", *dry_run).code == 0
    assert (os.listdir("home"), os.listdir("job"), version_in("job/env", "small")) == ([], ["env"], "1.0")
    assert cli("install", "--from", "bundle", "--prefix", "second", "--cache-dir", "cache").code == 0
    assert os.listdir("cache")


def test_no_environment_is_made_from_the_launchers_own_python(index, tmp_path):
    index.add("small", "1.0")
    start = "from gpuresolve.cli.main import main; main()"
    command = [sys.executable, "-X", "gpuresolve_temporary_python", "-c", start, "install", "small", "--prefix", "env"]
    variables = os.environ | {"PATH": str(tmp_path), "HOME": str(tmp_path), "PYENV_ROOT": str(tmp_path)}
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (result.returncode != 0, Path("env").exists()) == (True, False)
    assert "noarch" in result.stderr or "this machine has no Python" in result.stderr
