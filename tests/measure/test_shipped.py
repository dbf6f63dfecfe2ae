"""Answers that must follow from the shipped index."""

import re

import pytest
from packaging.version import Version

from gpuresolve.commands.index.indexing import stated_records
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.libraries import LIBRARIES, library_of
from gpuresolve.rules.loader import shipped
from gpuresolve.rules.tags import parse_target

INDEX = VariantIndex()


@pytest.mark.parametrize(
    ("release", "runtime", "fits", "misses"),
    [
        ("torch 2.7.1", "cuda+12.6", [50, 61, 90], [100]),
        ("torch 2.10.0", "cuda+12.8", [70, 120], [61]),
        ("torch 2.16.0", "cuda+13.2", [75, 120], [70]),
        ("torch 2.14.1+cu126", "cuda+12.6", [70], [120]),
        ("torchaudio 2.11.0", "cuda+13.0", [90], [70]),
        ("nvidia-cudnn-cu12 9.10.2.21", "cuda+12.9", [61, 70, 90, 120], []),
        ("nvidia-cudnn-cu12 9.11.0.98", "cuda+12.9", [75, 90, 103], [70]),
        ("cutensor-cu12 2.2.0", "cuda+12.8", [70], [52]),
        ("cutensor-cu12 2.3.0", "cuda+12.9", [75], [70]),
        ("nvidia-cublas-cu12 12.1.3.1", "cuda+12.1", [61, 70, 90], []),
        ("nvidia-cublas-cu12 12.8.4.1", "cuda+12.8", [61, 70, 120], []),
        ("nvidia-cublas 13.4.1.1", "cuda+13.2", [75], [70]),
        ("nvidia-cufft-cu12 11.3.3.83", "cuda+12.8", [61, 70, 120], []),
        ("nvidia-cusolver-cu12 11.7.3.90", "cuda+12.8", [61, 70, 120], []),
        ("jax-cuda12-pjrt 0.12.1", "cuda+12.9", [70, 120], [50]),
        ("tensorflow 2.22.0", "cuda+12.5", [60, 120], [52]),
        ("onnxruntime-gpu 1.26.0", "cuda+12.8", [60, 90, 120], [52]),
        ("vllm 0.19.1", "cuda+12.9", [75, 80, 90, 120], [70]),
        ("triton 3.2.0", "cuda", [90], [120]),
    ],
)
def test_known_builds(rules, release, runtime, fits, misses):
    name, version = release.split()[0], Version(release.split()[1])
    build, library = INDEX.find(name, version, "linux-x86_64"), library_of(name, rules)[1]
    targets = {
        sm: parse_target(f"linux-x86_64-glibc+2.35-python+3.12-driver+580-sm+{sm}", rules) for sm in fits + misses
    }
    assert str(build.runtime) == runtime
    assert [
        sm for sm, t in targets.items() if not incompatibilities_of(build, t, rules, library=library, version=version)
    ] == fits


@pytest.mark.parametrize(
    ("name", "version", "platform"),
    [
        ("torch", "2.10.0", "linux-aarch64"),
        ("torch", "2.16.0", "windows-x86_64"),
        ("tensorflow", "2.20.0", "linux-aarch64"),
    ],
)
def test_cpu_builds(name, version, platform):
    assert str(INDEX.find(name, Version(version), platform).runtime) == "cpu"


def test_libraries_held_to_a_release_name_it(rules):
    names = [name for library in rules[LIBRARIES].values() if library.exact for name in library.distributions]
    runtimes = {(name, record.build.runtime) for name in names for record in INDEX.records(name)}
    assert not {(name, runtime) for name, runtime in runtimes if runtime.kind != "cpu" and len(runtime.release) != 2}


@pytest.mark.parametrize("name", ["torch", "rocm"])
def test_the_index_has_the_statements_as_they_stand(rules, name):
    vendors = {(r.version, r.platform, r.build) for r in INDEX.records(name) if r.build.origin == "vendor"}
    assert vendors == {(r.version, r.platform, r.build) for r in stated_records(name, rules)}


def test_it_holds_no_address():
    assert not [file for file in shipped("index").rglob("*.json") if re.search("://", file.read_text())]
