"""A third GPU vendor takes a row of spellings, an implementation of `Vendor`, and data."""

from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.compat.incompatibilities import ArchUnsupported
from gpuresolve.compat.vendors import VENDORS
from gpuresolve.model.build import Build, Runtime, _label_pattern
from gpuresolve.model.vendors import VENDOR_NAMES, VendorNames
from gpuresolve.rules.index import Record, write_records
from gpuresolve.rules.tags import parse_target
from gpuresolve.util.errors import BadInput

SYSTEM = "linux-x86_64-glibc+2.28-python+3.12"
RULES = """
[library.tensors]
title = "Tensors"
source = "invented"
role = "framework"
distributions = { tensors = "" }

[gpu.npu30]
names = ["Acme Anvil"]
source = "invented"
"""


class Acme:
    """An invented vendor whose code runs only on the architecture that it was built for."""

    def majors(self, rules):
        return {3, 4}

    def check(self, build, target, rules, limits):
        for gpu in target.gpus:
            if gpu.kind == "acme" and build.archs and gpu.value not in build.archs:
                yield ArchUnsupported(str(gpu), f"only npu+{','.join(build.archs)}")

    def workarounds(self, targets, rules, reasons):
        if any(reason.blocker == "npu+31" for reason in reasons):
            yield "run in npu30 mode", {"gpu": ("npu30",)}


@pytest.fixture(autouse=True)
def acme(isolated, monkeypatch):
    monkeypatch.setitem(VENDOR_NAMES, "acme", VendorNames("Acme", "acme", "4.1", "npu", "npu", r"\d\d", ("20", "30")))
    monkeypatch.setitem(VENDORS, "acme", Acme())
    # The pattern is made once from the table of vendors, which a real vendor would be in from the start.
    monkeypatch.setattr("gpuresolve.model.build._label_pattern", _label_pattern.__wrapped__)


@pytest.fixture
def published(index, monkeypatch):
    builds = {
        "2.0+cu126": Build(Runtime.parse("cuda+12.6"), sass=("80",)),
        "2.0+acme4.1": Build(Runtime.parse("acme+4.1"), archs=("30", "40")),
        "1.0+acme3.2": Build(Runtime.parse("acme+3.2"), archs=("20", "30")),
    }
    for version in builds:
        index.add("tensors", version)
    records = (Record(Version(version), "any", build) for version, build in builds.items())
    write_records(Path("records/tensors.json"), records)
    Path("acme.toml").write_text(RULES)
    monkeypatch.setenv("GPURESOLVE_RULES", str(Path("acme.toml").resolve()))
    monkeypatch.setenv("GPURESOLVE_VARIANT_INDEX", str(Path("records").resolve()))


def test_its_tag_is_parsed_and_written(rules):
    target = parse_target(f"npu+30,20-acme+4.1-{SYSTEM}", rules)
    assert str(target) == f"{SYSTEM}-acme+4.1-npu+20,30"
    assert (target.kinds, [gpu.name for gpu in target.gpus]) == (["acme"], ["npu20", "npu30"])
    assert target.without_gpus() == parse_target(SYSTEM, rules)
    with pytest.raises(BadInput, match="npu should be like 20 or 20,30"):
        parse_target(f"{SYSTEM}-npu+x", rules)


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        ([f"{SYSTEM}-npu+30"], "2.0+acme4.1"),
        ([f"{SYSTEM}-npu+20"], "1.0+acme3.2"),
        ([SYSTEM, "--gpu", "Acme Anvil"], "2.0+acme4.1"),
        ([f"{SYSTEM}-driver+560-sm+80"], "2.0+cu126"),
    ],
)
def test_the_newest_build_that_runs_is_chosen(cli, published, flags, version):
    result = cli("resolve", "tensors", "--json", "--target", *flags)
    assert [package["version"] for package in result.json["packages"]] == [version]
    assert result.json["runtime"] == str(Runtime.from_label(version))
    assert result.json["warnings"] == []


def test_a_wrong_architecture_is_refused_with_the_vendors_workaround(cli, published):
    result = cli("resolve", "tensors", "--target", f"{SYSTEM}-npu+31")
    assert result.code == 1
    assert "no code for npu+31" in result.err
    assert "run in npu30 mode" in result.err


def test_a_lock_replays_only_where_its_builds_run(cli, published):
    assert cli("resolve", "tensors", "--target", f"{SYSTEM}-npu+30", "-o", "pylock.toml").code == 0

    def replay(gpus):
        return cli("install", "-r", "pylock.toml", "--dry-run", "--prefix", "env", "--target", f"{SYSTEM}-{gpus}")

    assert "2.0+acme4.1" in replay("npu+30").out
    assert f"acme+4.1 for {SYSTEM}-npu+40" in replay("npu+40").out
    for gpus in ("npu+20", "driver+560-sm+80"):
        refused = replay(gpus)
        assert refused.code == 1
        assert f"was made for npu+30, the target has {gpus.rpartition('-')[2]}" in refused.err


def test_its_builds_are_not_used_without_a_gpu(cli, published):
    for flags in ([SYSTEM], [f"{SYSTEM}-npu+30", "--cpu"]):
        result = cli("resolve", "tensors==1.0", "--target", *flags)
        assert result.code == 1
        assert "built for Acme 3 only" in result.err
