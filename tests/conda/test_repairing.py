"""`doctor --fix` in conda prefixes."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuresolve.host.environment import Environment
from gpuresolve.installer.conda.install import reinstall_all
from gpuresolve.util.errors import BadInput
from support.conda import SITE, Channel
from support.device_code import fatbin
from support.linking import library, write_files


def add_extension(prefix, metadata=""):
    """A wheel that needs a newer C++ library than the prefix starts with."""
    traits = {"needs": ["libcxx.so.6@GLIBCXX_3.4.32"], "rpath": str(prefix / "lib"), "fatbin": fatbin("80")}
    info = {"METADATA": f"Name: ops\nVersion: 1.0\n{metadata}", "RECORD": "ops.abi3.so,,\n"}
    write_files(prefix / SITE, library("ops.abi3.so", **traits))
    write_files(prefix / SITE / "ops-1.0.dist-info", info)


def test_a_prefix_is_not_relinked_on_windows(session, monkeypatch):
    monkeypatch.setattr("gpuresolve.installer.conda.install.os", SimpleNamespace(name="nt"))
    with pytest.raises(BadInput, match="does not install conda packages on Windows"):
        reinstall_all(Environment(Path("env")), session.store)


def test_another_driver_and_a_damaged_file_are_one_repair(install, cli, evaluate):
    install("cudnn", "numpy", "--gpu", "A100", "--driver", "580")
    Path("env", SITE, "numpy/__init__.py").unlink()
    result = cli("doctor", "--prefix", "env", "--gpu", "A100", "--driver", "535", "--fix", "--yes", "--json")
    assert result.code == 0, result
    assert {finding["code"] for finding in result.json["repair"]["mends"]} == {"driver-too-old", "damaged-files"}
    assert list(Path("env/conda-meta").glob("cuda-version-12*")) and evaluate("numpy.__version__")


def test_an_old_libstdcxx_is_updated(install, cli, tmp_path):
    channel = Channel(tmp_path / "channel")
    channel.add_python()
    for version, symbol in (("11.2.0", "@GLIBCXX_3.4.29"), ("14.1.0", "@GLIBCXX_3.4.32")):
        channel.add("libstdcxx-ng", version, files=library("lib/libcxx.so.6", defines=[symbol]))
    flags = ("--channel", channel.publish().folder.as_uri(), "--gpu", "A100")
    install("python", "libstdcxx-ng=11", *flags)
    add_extension(tmp_path / "env")
    (finding,) = cli("doctor", "--prefix", "env", "--json", *flags).json["findings"]
    assert finding["solved"] and "libstdcxx-ng>11.2.0" in finding["fix"]
    assert cli("doctor", "--prefix", "env", "--fix", "--yes", *flags).code == 0
    assert list(Path("env/conda-meta").glob("libstdcxx-ng-14.1.0-*"))


def test_what_a_wheel_requires_of_a_conda_package_still_holds(install, cli, tmp_path):
    channel = Channel(tmp_path / "channel")
    channel.add_python()
    for version, symbol in (("1.0", "@GLIBCXX_3.4.29"), ("2.0", "@GLIBCXX_3.4.32"), ("3.0", "@GLIBCXX_3.4.32")):
        channel.add_module("arrays", version)
        channel.add("cxx", version, depends=[f"arrays {version}"], files=library("lib/libcxx.so.6", defines=[symbol]))
    flags = ("--channel", channel.publish().folder.as_uri(), "--gpu", "A100")
    install("python", "cxx=1", *flags)
    add_extension(tmp_path / "env", "Requires-Dist: arrays<3\n")
    assert cli("doctor", "--prefix", "env", "--fix", "--yes", *flags).code == 0
    assert list(Path("env/conda-meta").glob("arrays-2.0-*"))
