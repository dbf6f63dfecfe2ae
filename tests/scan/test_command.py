import gzip
import json
import os
from pathlib import Path

import pytest

from support import device_code as made
from support.linking import library
from support.wheels import make_wheel

LIBRARY = made.cuda_library("70:2 75:53 80:63 90a:40", "50")


def test_json_has_the_counts_and_the_coverage(cli):
    Path("libt.so").write_bytes(LIBRARY)
    result = cli("scan", "libt.so", "--json").json
    expected = {"path": "libt.so", "sass": {"70": 2, "75": 53, "80": 63, "90a": 40}, "ptx": {"50": 1}, "gfx": {}}
    assert result["files"][0].items() >= (expected | {"needed": []}).items()
    assert result["coverage"] == [{"path": "libt.so", "runtime": "cuda+12.8", "sass": ["75", "80", "90a"]}]


def test_a_folder_lists_each_file_once_under_its_own_name(cli):
    os.mkdir("lib")
    Path("lib/libt.so.2").write_bytes(LIBRARY)
    Path("lib/libhost.so").write_bytes(made.elf({}))
    for name, target in {"libt.so": "libt.so.2", "broken.so": "nowhere", "loop": "."}.items():
        os.symlink(target, f"lib/{name}")
    os.mkfifo("lib/pipe")
    assert cli("scan", "lib").out.splitlines() == [
        "lib/libt.so.2",
        "  machine code  sm_70 x2, sm_75 x53, sm_80 x63, sm_90a x40",
        "  PTX           compute_50 x1",
        "  compiled by   CUDA 12.8",
        "1 other file holds no GPU code.",
        "lib covers sm 75 80 90a",
    ]


def test_a_damaged_member_does_not_hide_the_others(cli):
    Path("a.whl").write_bytes(made.zipped({"bad.so": LIBRARY[:300], "good.so": LIBRARY}))
    result = cli("scan", "a.whl")
    assert result.code == 2
    assert "sm_80 x63" in result.out
    assert "bad.so is truncated or damaged" in result.err
    assert [report["path"] for report in cli("scan", "a.whl", "--json").json["files"]] == ["bad.so", "good.so"]


def _overlong(archive):
    """The directory gives the one member sizes that run past the end of the file."""
    sizes = archive.rindex(b"PK\1\2") + 20
    return archive[:sizes] + (1 << 20).to_bytes(4, "little") * 2 + archive[sizes + 8 :]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"<html>404</html>", "is not a library, a wheel, a conda package or a file of GPU code"),
        (LIBRARY[:-10], "is truncated or damaged: the section table runs past the end"),
        (made.fatbin("80")[:-8], "a fat binary runs past the end"),
        (made.compressed(made.bundle("gfx942"), version=4), "compressed bundles of version 4"),
        (made.zipped({"a.so": LIBRARY})[:-30], "is truncated or damaged"),
        (made.tar({"a.so": LIBRARY}, "w:bz2")[:-60], "is truncated or damaged"),
        (made.tar({"a.so": LIBRARY}, "w:xz")[:-60] + bytes(60), "is truncated or damaged"),
        (gzip.compress(made.tar({"a.so": LIBRARY}, "w"), 0).replace(b"code", b"edoc"), "CRC check failed"),
        (made.zipped({"a.so": LIBRARY}, 0).replace(b"code", b"edoc"), "Bad CRC"),
        (_overlong(made.zipped({"a.so": LIBRARY}, 0)), "is truncated or damaged: it ends too soon"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_odd_file_gets_a_message(cli, data, message):
    Path("odd").write_bytes(data)
    result = cli("scan", "odd", "--json")
    assert (result.code, result.json["ok"]) == (2, False)
    assert message in result.err


def test_a_missing_file_and_a_pipe(cli):
    os.mkfifo("pipe")
    assert "cannot read absent.so: No such file" in cli("scan", "absent.so").err
    assert "pipe is not a regular file" in cli("scan", "pipe").err


def test_a_wheel_says_what_it_needs(cli):
    files = library("demo/core.so", fatbin=made.fatbin("80"), opens=["libcublas.so.12", "libnccl.so.2"])
    wheel = str(make_wheel(Path(), "demo", "1.0", tag="py3-none-linux_x86_64", files=files))
    assert cli("scan", wheel).out.splitlines()[-3:] == [
        "  built for     CUDA 12.8",
        "  requires      libcublas.so.12",
        "  may also use  libnccl.so.2",
    ]
    assert json.loads(cli("scan", wheel, "--json").out)["coverage"][0]["requires"] == ["libcublas.so.12"]


def test_a_folders_verdict_names_the_packages_that_it_leaves_out(cli):
    Path("wheels").mkdir()
    assert cli("scan", "wheels", "--json").json["warnings"] == []
    Path("wheels/demo-1-py3-none-any.whl").write_bytes(made.zipped({"a.so": LIBRARY}))
    assert "not opened; to scan them, name wheels/demo-1-py3-none-any.whl" in cli("scan", "wheels").err
