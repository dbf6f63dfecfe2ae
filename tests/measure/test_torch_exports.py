"""Which builds of torch an extension loads with."""

import shutil
from pathlib import Path

import pytest
from packaging.version import Version

from gpuresolve.compat.torch_symbols import match_indexed
from gpuresolve.rules.index import VariantIndex, read_records
from gpuresolve.rules.torch_exports import EXPORTS_FILE, TorchBuild, TorchExports, symbol_hash, write_exports
from gpuresolve.util.errors import BadInput
from support.index import LINUX as TAG
from support.linking import library

LINUX = "linux-x86_64"
FROZEN = Path(__file__).with_name("frozen")
OLD_STRING = "_ZN3c106DeviceC1ERKSs"
NEW_STRING = "_ZN3c106DeviceC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
KEPT, DROPPED, STABLE = "_ZN2at4keptEv", "_ZN2at7droppedEv", "aoti_torch_abi_version"
RELEASES = {
    "2.5.1": [OLD_STRING, KEPT, DROPPED],
    "2.6.0": [OLD_STRING, KEPT],
    "2.7.0": [NEW_STRING, KEPT, STABLE],
}


def test_format_1_is_written_as_ever():
    exports = {TorchBuild(Version(v), LINUX): set(map(symbol_hash, names)) for v, names in RELEASES.items()}
    write_exports(Path(), exports)
    assert Path(EXPORTS_FILE).read_text() == (FROZEN / EXPORTS_FILE).read_text()


@pytest.mark.parametrize(
    ("symbols", "version", "expected"),
    [
        ([KEPT, DROPPED], "2.5.1", (True, (), False)),
        ([KEPT, DROPPED], "2.6.0", (False, (DROPPED,), False)),
        ([OLD_STRING], "2.7.0", (False, (OLD_STRING,), True)),
        ([NEW_STRING], "2.6.0", (False, (NEW_STRING,), True)),
        ([OLD_STRING], "2.6.0+cu118", (True, (), False)),
        ([NEW_STRING], "2.6.0+cu118", (False, (NEW_STRING,), True)),
        ([OLD_STRING, KEPT], "2.6.0+cu126", (False, (OLD_STRING,), True)),
        ([NEW_STRING], "2.6.0+cu126", (None, (), False)),
        ([OLD_STRING], "2.7.0+cu126", (False, (OLD_STRING,), True)),
        ([OLD_STRING], "2.7.0+rocm6.3", (None, (), False)),
        ([DROPPED], "2.7.0+rocm6.3", (False, (DROPPED,), False)),
        ([KEPT], "2.8.0", (None, (), False)),
        ([STABLE], "2.8.0", (True, (), False)),
        ([STABLE], "2.6.0", (False, (STABLE,), False)),
        (["aoti_torch_later"], "2.8.0", (None, (), False)),
        ([], "9.0", (True, (), False)),
    ],
)
def test_an_extension_against_one_build(rules, symbols, version, expected):
    match = match_indexed(symbols, Version(version), LINUX, TorchExports([FROZEN]), rules)
    assert (match.loads, match.missing, match.abi_differs) == expected


def test_the_table_itself_knows_only_the_builds_that_it_lists():
    assert TorchExports([FROZEN]).match([KEPT], Version("2.7.0+rocm6.3"), LINUX).loads is None


def test_another_platform_is_unknown():
    assert TorchExports([FROZEN]).match([KEPT], Version("2.5.1"), "windows-x86_64").loads is None


@pytest.mark.parametrize("damage", [('"0-2"', '"0-9"'), ('"2.6.0 linux', '"new linux'), ("==", "=")])
def test_a_damaged_table_is_named(damage):
    shutil.copytree(FROZEN, "site")
    file = Path("site", EXPORTS_FILE)
    file.write_text(file.read_text().replace(*damage))
    with pytest.raises(BadInput, match=r"torch\.json is damaged"):
        TorchExports([Path("site")])


def test_an_extensions_record_answers_for_a_torch_that_is_added_later(cli, index):
    def add_torch(version, names):
        files = library("torch/lib/libtorch_cpu.so", defines=names) | {"torch/version.py": "cuda = None\n"}
        index.add("torch", version, tag=TAG, files=files)
        assert cli("index", "build", "torch", "-o", "out").code == 0

    add_torch("90.0", [KEPT, DROPPED])
    index.add("ops", "1.0", tag=TAG, files=library("ops/_C.so", uses=[KEPT, DROPPED]))
    cli("index", "build", "ops", "-o", "out")
    add_torch("90.1", [KEPT])
    add_torch("90.2", [KEPT, DROPPED])
    (record,) = read_records(Path("out/ops.json"))
    loading = VariantIndex([Path("out")]).torch_exports.loading(record.linkage.torch_symbols, LINUX)
    assert list(map(str, loading)) == ["90.0", "90.2"]
