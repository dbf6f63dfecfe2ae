"""An environment in which one distribution stands for another is sound to pip, and stays so."""

import subprocess
from pathlib import Path

import pytest

H100 = ("--target", "driver+580-sm+90")


@pytest.fixture(autouse=True)
def packages(index):
    index.add("onnxruntime", "1.26.0", files={"onnxruntime/__init__.py": "DEVICE = 'cpu'"})
    for version in ("1.25.0", "1.26.0"):
        files = {"onnxruntime/__init__.py": "DEVICE = 'gpu'"}
        index.add("onnxruntime-gpu", version, extras=["cuda", "cudnn"], files=files)
    index.add("whisper", "1", requires=["onnxruntime>=1.14"])


@pytest.fixture
def install(cli):
    def call(*words):
        result = cli("install", *words, *H100)
        assert result.code == 0, result.err
        check = subprocess.run([".venv/bin/python", "-m", "pip", "check"], capture_output=True, text=True)
        assert check.returncode == 0, check.stdout + check.stderr
        return result

    return call


def onnxruntimes():
    """The dist-infos, and whose code is imported."""
    (site_packages,) = Path(".venv").glob("lib/*/site-packages")
    device = (site_packages / "onnxruntime/__init__.py").read_text().split("'")[1]
    return sorted(info.stem for info in site_packages.glob("onnxruntime*.dist-info")), device


BOTH_NAMES = (["onnxruntime-1.26.0", "onnxruntime_gpu-1.26.0"], "gpu")


@pytest.mark.parametrize(
    "steps", [["onnxruntime-gpu whisper"], ["onnxruntime-gpu", "whisper"], ["whisper", "onnxruntime-gpu"]], ids=str
)
def test_substitute_is_used_in_whatever_order_they_are_installed(install, steps):
    for step in steps:
        install(*step.split())
    assert onnxruntimes() == BOTH_NAMES
    assert "Nothing to change" in install("whisper").out


def test_no_alias_is_written_when_nothing_requires_it(install):
    install("onnxruntime-gpu")
    assert onnxruntimes() == (["onnxruntime_gpu-1.26.0"], "gpu")


def test_alias_follows_its_substitute(install):
    install("onnxruntime-gpu==1.25.0", "whisper")
    install("onnxruntime-gpu", "--upgrade")
    assert onnxruntimes() == BOTH_NAMES
    install("onnxruntime")
    assert onnxruntimes() == (["onnxruntime-1.26.0"], "cpu")


def test_upgrade_keeps_to_bounds_on_the_original(index, install):
    index.add("strict", "1", requires=["onnxruntime<1.26"])
    install("onnxruntime-gpu", "strict")
    install("onnxruntime-gpu", "--upgrade")
    assert onnxruntimes() == (["onnxruntime-1.25.0", "onnxruntime_gpu-1.25.0"], "gpu")


def test_lock_gives_the_same_environment(cli, install):
    assert cli("resolve", "onnxruntime-gpu", "whisper", *H100, "-o", "pylock.toml").code == 0
    install("--lock", "pylock.toml")
    assert onnxruntimes() == BOTH_NAMES
    assert "Nothing to change" in install("--lock", "pylock.toml").out
    assert cli("doctor", *H100, "--json").json["findings"] == []


def test_alias_that_pip_removed_comes_back(install):
    install("onnxruntime-gpu", "whisper")
    subprocess.run([".venv/bin/python", "-m", "pip", "uninstall", "-qy", "onnxruntime"], check=True)
    install("whisper")
    assert onnxruntimes() == BOTH_NAMES


def test_library_name_is_met_by_its_distribution(index, install):
    index.add("app", "1", requires=["nccl"])
    index.add("nvidia-nccl-cu13", "2.27.7")
    install("app")
    assert len(list(Path(".venv").glob("lib/*/site-packages/nccl-2.27.7.dist-info"))) == 1


@pytest.mark.parametrize("words", ["whisper --reinstall-package onnxruntime-gpu", "--reinstall onnxruntime-gpu"])
def test_alias_survives_a_reinstall_of_its_substitute(install, words):
    install("onnxruntime-gpu", "whisper")
    assert "Nothing to change" not in install(*words.split()).out
    assert onnxruntimes() == BOTH_NAMES
