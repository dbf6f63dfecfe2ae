from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.model.build import Build, Runtime
from gpuresolve.rules.index import Record, VariantIndex, read_records, write_records
from gpuresolve.util.errors import BadInput

FROZEN = Path(__file__).with_name("frozen")
LINUX = "linux-x86_64"


@pytest.fixture
def index():
    return VariantIndex([FROZEN])


def test_format_1_is_read_and_written_as_ever():
    records = read_records(FROZEN / "demo.json")
    assert records[1].build == Build(Runtime("cuda", (12, 1)), ("70", "90a"), ("90",), glibc=Version("2.17"))
    write_records(Path("demo.json"), reversed(records))
    assert Path("demo.json").read_text() == (FROZEN / "demo.json").read_text()


@pytest.mark.parametrize(
    ("version", "file", "found"),
    [
        ("1.0.0", {}, True),
        ("1.0", {"sha256": "B" * 64}, True),
        ("1.0", {"sha256": "f" * 64, "size": 100}, False),
        ("1.0", {"size": 101}, True),
        ("1.0", {"size": 5}, False),
        ("1.0+cu118", {}, False),
        ("2.0+rocm6.4", {"sha256": "f" * 64}, True),
    ],
)
def test_a_record_is_bound_to_its_files(index, version, file, found):
    assert bool(index.find("Demo", Version(version), LINUX, **file)) == found


@pytest.mark.parametrize(
    ("version", "platform", "runtime", "expected"),
    [
        ("1.5", LINUX, None, ("1.0", "cuda+12.1")),
        ("0.5", LINUX, None, ("1.0", "cuda+12.1")),
        ("2.5", LINUX, "cuda+12", ("2.0", "cuda+12.8")),
        ("2.5+cu121", LINUX, "cuda+12.1", ("1.0", "cuda+12.1")),
        ("2.5", LINUX, "cuda+12.9", ("2.0", "cuda+12.9")),
        ("2.0", LINUX, "rocm+6.3", ("2.0+rocm6.4", "rocm+6.3")),
        ("2.5", LINUX, "rocm+7", None),
        ("2.5", "macos-arm64", None, ("1.0", "cpu")),
        ("2.5", "windows-x86_64", None, ("2.0", "cuda+12.8")),
    ],
)
def test_the_nearest_release(index, version, platform, runtime, expected):
    found = index.nearest("demo", Version(version), platform, runtime and Runtime.parse(runtime))
    assert (found and (str(found[0]), str(found[1].runtime))) == expected
    assert not found or found[1].origin == "inferred"


def test_a_sites_record_comes_before_the_shipped_one():
    own = Build(Runtime("cuda", (12, 9)), ("60",))
    write_records(Path("site/torch.json"), [Record(Version("2.10.0"), LINUX, own, {"a" * 12: 7})])
    index = VariantIndex([Path("site")])
    assert index.find("torch", Version("2.10.0"), LINUX, size=7).build == own
    shipped = next(record for record in VariantIndex().records("torch") if record.platform == LINUX and record.files)
    assert index.find("torch", shipped.version, LINUX, sha256=next(iter(shipped.files))).build == shipped.build


def test_an_unknown_size_matches_any(index):
    assert index.find("demo", Version("3.0"), "linux-aarch64", size=5).build.compilers == (Runtime("cuda", (13, 0)),)


def test_a_later_format_is_refused():
    Path("demo.json").write_text('{"format": 3, "records": []}')
    with pytest.raises(BadInput, match="upgrade gpuresolve"):
        VariantIndex([Path()]).records("demo")


def test_format_2_is_read_and_written_as_ever(index, rules):
    records = read_records(FROZEN / "nvidia-cublas-cu99.json")
    linkage = records[0].linkage
    assert (linkage.torch_symbols, linkage.requires) == (("_ZN2at1aEv", "_ZN2at1bEv"), ("libcudart.so.12",))
    assert records[2].facts.for_runtime(Runtime("cuda", (12, 8))).linkage.torch_symbols == ("_ZN2at1bEv",)
    assert [linkage.holds(f"lib{name}") for name in ("cublas.so.99", "nvrtc.so.12", "nvrtc.so.13")] == [
        True,
        True,
        False,
    ]
    write_records(Path("again.json"), reversed(records))
    assert Path("again.json").read_text() == (FROZEN / "nvidia-cublas-cu99.json").read_text()
    assert index.suppliers("libcublas.so.99", LINUX, rules) == {"nvidia-cublas-cu99": [Version("1"), Version("2")]}


@pytest.mark.parametrize(
    ("damage", "message"),
    [(('"linkage":1', '"linkage":7'), r"records\[2\].linkage should be a position"), (("0-1", "0-5"), "torch_symbols")],
)
def test_a_position_that_leads_nowhere_is_named(damage, message):
    Path("demo.json").write_text((FROZEN / "nvidia-cublas-cu99.json").read_text().replace(*damage))
    with pytest.raises(BadInput, match=message):
        read_records(Path("demo.json"))
