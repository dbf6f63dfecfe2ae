"""The fit rule, case by case."""

import pytest
from packaging.version import Version

from gpuresolve.compat.fit import incompatibilities_of, is_native
from gpuresolve.model.build import Build, Runtime
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.tags import parse_target


def build(runtime, sass="", ptx="", gfx="", glibc=None):
    codes = (tuple(text.split()) for text in (sass, ptx, gfx))
    return Build(Runtime.parse(runtime), *codes, glibc=glibc and Version(glibc))


def target(rules, gpu, libc="glibc+2.28"):
    return parse_target(f"linux-x86_64-{libc}-python+3.12-{gpu}".rstrip("-"), rules)


@pytest.mark.parametrize(
    ("built", "gpu", "codes"),
    [
        (build("cuda+12.8", "80 86"), "driver+570-sm+89", []),
        (build("cuda+12.8", "86"), "driver+570-sm+80", ["arch-unsupported"]),
        (build("cuda+12.8", "80"), "driver+570-sm+90", ["arch-unsupported"]),
        (build("cuda+12.9", "100a"), "driver+580-sm+103", ["arch-unsupported"]),
        (build("cuda+12.9", "100f"), "driver+580-sm+103", []),
        (build("cuda+12.9", ptx="100f"), "driver+580-sm+120", ["arch-unsupported"]),
        (build("cuda+12.9", ptx="120"), "driver+580-sm+100", ["arch-unsupported"]),
        (build("cuda+12.5", "89", "90"), "driver+570-sm+120", []),
        # Machine code enjoys minor-version compatibility, and PTX does not.
        (build("cuda+12.8", "80"), "driver+525.60.13-sm+80", []),
        (build("cuda+12.8", ptx="80"), "driver+535-sm+80", ["driver-too-old"]),
        (build("cuda+13.0", "80"), "driver+575-sm+80", ["driver-too-old"]),
        (build("cuda+11.8", "80"), "driver+450.51.06-sm+80", ["driver-too-old"]),
        (build("cuda+11.8", "80"), "driver+450.80.02-sm+80", []),
        (build("cuda+11.8", "80"), "driver+620-sm+80", []),
        (build("cuda+12.8", "120"), "driver+550-sm+120", ["driver-too-old"]),
        (build("cuda+13.0", "80"), "driver+535.104.05-cuda+13.0-sm+80", []),
        (build("cuda+13.0"), "driver+580-sm+70", ["arch-unsupported"]),
        (build("cuda+13.0", "80"), "cuda+13.2-sm+87", ["arch-unsupported"]),
        (build("cuda+13.2", "80"), "cuda+13.2-sm+87", []),
        (build("cuda+12.6", "87"), "driver+570-sm+89", ["arch-unsupported"]),
        (build("cuda+12.9", "101"), "cuda+13.0-sm+110", []),
        (build("cpu"), "driver+580-sm+90", ["cpu-build"]),
        (build("cpu"), "", []),
        (build("cuda+13.0", "90"), "gfx+90a", ["wrong-runtime"]),
        (build("rocm+7.2", gfx="gfx1030"), "gfx+1031", ["arch-unsupported"]),
        (build("rocm+7.2", gfx="gfx10-3-generic"), "gfx+1031", []),
        (build("rocm+7.2", gfx="gfx9-generic"), "gfx+90a", ["arch-unsupported"]),
        (build("rocm+7.2", gfx="gfx90a:xnack-"), "gfx+90a", []),
        (build("rocm+7.2", gfx="gfx90a:xnack+"), "gfx+90a", ["arch-unsupported"]),
        (build("cuda+12.8", "80", glibc="2.34"), "driver+570-sm+80", ["glibc-too-old"]),
    ],
)
def test_reasons(rules, built, gpu, codes):
    assert [reason.code for reason in incompatibilities_of(built, target(rules, gpu), rules)] == codes


def test_gpu_code_needs_glibc(rules):
    (reason,) = incompatibilities_of(build("cuda+12.8", "80"), target(rules, "driver+570-sm+80", "musl+1.2"), rules)
    assert reason.about("torch") == "torch needs glibc; the target has musl"


@pytest.mark.parametrize(("version", "fits"), [("9.10.2.21", True), ("9.11.0.98", False)])
def test_vendors_statement_wins_over_the_binaries(rules, version, fits):
    facts = {"library": rules[LIBRARIES]["cudnn"], "version": Version(version)}
    assert (
        not incompatibilities_of(build("cuda+12.9", "70 80"), target(rules, "driver+580-sm+70"), rules, **facts)
    ) is fits


def test_native_code_is_told_from_ptx(rules):
    built = build("cuda+12.5", "80 90", "90")
    assert [is_native(built, target(rules, f"driver+580-sm+{sm}"), rules) for sm in (90, 120)] == [True, False]


@pytest.mark.parametrize(
    ("label", "runtime"),
    [
        ("cu92", "cuda+9.2"),
        ("cu128", "cuda+12.8"),
        ("rocm6.2.4", "rocm+6.2"),
        ("cu12torch2.8", "cuda+12"),
        ("git1", None),
    ],
)
def test_labels(label, runtime):
    assert Runtime.from_label(label) == (runtime and Runtime.parse(runtime))
