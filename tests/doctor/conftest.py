import os
import re
import shutil

import pytest

from gpuresolve.binary import loader_path
from gpuresolve.doctor import examination
from support.linking import Site
from support.machines import driver_library, machine  # noqa: F401

_STEERING = ("LD_", "CUDA", "NVCC_", "TRITON_", "HSA_", "ROCBLAS_", "LOADEDMODULES", "CC", "CXX")
_GPU_LIBRARY = re.compile(r"lib(cu|nv|nccl|roc|hip|amd)")


@pytest.fixture
def ld_cache(monkeypatch, tmp_path):
    """ld.so.cache without this machine's GPU libraries, and a PATH without its nvcc. Tests add names to the result."""
    for name in [name for name in os.environ if name.startswith(_STEERING)]:
        monkeypatch.delenv(name)
    folders = [folder for folder in os.get_exec_path() if not shutil.which("nvcc", path=folder)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    real = loader_path.LoaderPath().cache
    cache = {name: real[name] for name in real if not _GPU_LIBRARY.match(name)}
    monkeypatch.setattr(loader_path.LoaderPath, "cache", cache)
    monkeypatch.setattr(loader_path.LoaderPath, "default_folders", ())
    return cache


@pytest.fixture
def site(tmp_path, ld_cache):
    return Site(tmp_path / "env")


class Report:
    def __init__(self, result):
        self.code, self.json = result.code, result.json
        self.findings = self.json["findings"]
        self.kinds = [(finding["code"], finding["severity"]) for finding in self.findings]
        assert self.json["ok"] == (self.code == 0) == all(severity != "error" for _, severity in self.kinds)

    def only(self, code, severity="error"):
        """The message and the fix of the one finding that there is."""
        assert self.kinds == [(code, severity)], self.findings
        return self.findings[0]["message"], self.findings[0]["fix"]

    def messages(self, code):
        return "\n".join(finding["message"] for finding in self.findings if finding["code"] == code)


@pytest.fixture
def remedies(monkeypatch):
    """The remedies of the findings that were last reported, before any solve."""
    latest, examine_for = [], examination.examine_for

    def recording(*arguments, **options):
        diagnosis = examine_for(*arguments, **options)
        latest[:] = [finding.remedy for finding in diagnosis.findings]
        return diagnosis

    monkeypatch.setattr(examination, "examine_for", recording)
    return latest


@pytest.fixture
def examine(cli):
    return lambda prefix, *flags: Report(cli("doctor", "--prefix", prefix, "--json", *flags))


@pytest.fixture
def doctor(examine, site):
    """`doctor("sm+70")` examines `site` for a target, by default an H100. With None it is for this machine."""

    def call(target="driver+580-sm+90", *flags):
        return examine(site.prefix, *(("--target", target) if target else ()), *flags)

    return call
