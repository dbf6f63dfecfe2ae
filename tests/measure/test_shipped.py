"""Answers that must follow from the shipped index."""

import re

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gpuresolve.commands.index.indexing import stated_records
from gpuresolve.compat.fit import incompatibilities_of
from gpuresolve.model.build import Runtime
from gpuresolve.rules.index import VariantIndex
from gpuresolve.rules.libraries import LIBRARIES, library_of
from gpuresolve.rules.loader import shipped
from gpuresolve.rules.measure import PROJECTS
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
    build, library = INDEX.find(name, version, "linux-x86_64").build, library_of(name, rules)[1]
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
    assert str(INDEX.find(name, Version(version), platform).build.runtime) == "cpu"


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


def facts_of(release):
    name, version = release.split()
    return INDEX.find(name, Version(version), "linux-x86_64").facts


def test_every_listed_project_has_records(rules):
    listed = {name for projects in rules[PROJECTS].values() for name in projects.distributions}
    assert not listed - set(INDEX.names())


@pytest.mark.parametrize(
    ("release", "runtime", "requires"),
    [
        ("ctranslate2 4.9.4", "cuda+12.8", ("libcublas.so.12",)),
        ("ctranslate2 4.4.0", "cuda+12.2", ("libcublas.so.12", "libcudnn.so.8")),
        ("torchao 0.18.0", "cuda+13.0", ("libcudart.so.13",)),
        ("warp-lang 1.20.1", "cuda+13.4", ()),
        ("xgboost 3.3.0", "cuda+12.9", ()),
        ("spconv-cu120 2.3.6", "cuda+12.0", ()),
        ("openmm-cuda-13 8.6.1", "cuda+13", ("libcufft.so.12", "libnvrtc.so.13")),
        ("taichi 1.7.4", "None", ()),
    ],
)
def test_what_projects_without_a_rule_require(release, runtime, requires):
    facts = facts_of(release)
    assert (str(facts.build.runtime), facts.linkage.requires) == (runtime, requires)


def test_bitsandbytes_serves_volta_with_cuda_12_only():
    facts = facts_of("bitsandbytes 0.51.0")
    assert ["70" in facts.for_runtime(Runtime("cuda", release)).build.sass for release in [(12, 8), (13, 0)]] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("release", "torches"),
    [
        ("auto-gptq 0.7.1", "2.2.0 2.2.1 2.2.2"),
        ("torchvision 0.9.1", "1.8.0 1.8.1"),
        ("torchcodec 0.10.0", "2.10.0"),
        ("vllm 0.9.2", "2.7.0 2.7.1"),
    ],
)
def test_which_torch_an_extension_loads_with(release, torches):
    loading = INDEX.torch_exports.loading(facts_of(release).linkage.torch_symbols, "linux-x86_64")
    assert " ".join(map(str, loading)) == torches


def test_which_wheels_supply_a_soname(rules):
    assert list(INDEX.suppliers("libcublas.so.12", "linux-x86_64", rules)) == ["nvidia-cublas-cu12"]
    assert {
        version.major for version in INDEX.suppliers("libcudnn.so.8", "linux-x86_64", rules)["nvidia-cudnn-cu12"]
    } == {8}


def test_a_wheel_with_variants_is_shown_for_each_runtime(cli):
    rows = cli("index", "show", "bitsandbytes", "--json").json["rows"]
    newest = {row["support"]["runtime"]: row["support"].get("sm") for row in rows if "0.51.0" in row["versions"]}
    assert (newest["cuda+12.8"][0], newest["cuda+13.0"][0]) == (70, 75)


@pytest.mark.heavy
def test_extensions_load_with_the_torch_that_they_pin(session):
    """Upstream's pins are independent of the symbols, so this finds a false alarm in either table."""
    exports, platform, verdicts = INDEX.torch_exports, "linux-x86_64", {}
    for name in INDEX.names():
        records = [r for r in INDEX.records(name) if r.platform == platform and r.linkage and r.linkage.torch_symbols]
        files = {file.sha256[:12]: file for file in session.indexes().files(name) if file.sha256} if records else {}
        for record in records:
            file = files[max(record.files, key=record.files.get)]
            for pin in map(Requirement, session.remote_wheels.metadata(file.artifact, sidecar=file.sidecar).requires):
                is_pin = pin.name == "torch" and not pin.marker and "==" in str(pin.specifier)
                if is_pin and any(build.version in pin.specifier for build in exports.builds):
                    loading = exports.loading(record.linkage.torch_symbols, platform)
                    verdicts[file.filename] = any(version in pin.specifier for version in loading)
    assert len(verdicts) > 200
    assert [filename for filename, loads in verdicts.items() if not loads] == []
