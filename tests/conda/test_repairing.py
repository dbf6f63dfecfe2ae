"""`doctor --fix` in conda prefixes."""

from pathlib import Path

from support.conda import SITE, Channel
from support.device_code import fatbin
from support.linking import library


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
    traits = {"needs": ["libcxx.so.6@GLIBCXX_3.4.32"], "rpath": str(tmp_path / "env/lib"), "fatbin": fatbin("80")}
    flags = ("--channel", channel.publish().folder.as_uri(), "--gpu", "A100")
    install("python", "libstdcxx-ng=11", *flags)
    info = {f"{SITE}/ops-1.0.dist-info/METADATA": b"Name: ops\nVersion: 1.0\n"}
    info[f"{SITE}/ops-1.0.dist-info/RECORD"] = b"ops.abi3.so,,\n"
    for path, data in (library(f"{SITE}/ops.abi3.so", **traits) | info).items():
        Path("env", path).parent.mkdir(exist_ok=True)
        Path("env", path).write_bytes(data)
    (finding,) = cli("doctor", "--prefix", "env", "--json", *flags).json["findings"]
    assert finding["solved"] and "libstdcxx-ng>11.2.0" in finding["fix"]
    assert cli("doctor", "--prefix", "env", "--fix", "--yes", *flags).code == 0
    assert list(Path("env/conda-meta").glob("libstdcxx-ng-14.1.0-*"))
