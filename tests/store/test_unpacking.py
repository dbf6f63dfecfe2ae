import contextlib
import os
import random
import struct
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuresolve.fetch.cache.unpacked import File, Unpacked
from gpuresolve.util.errors import Fault
from support.environments import artifact_of, context_with, package
from support.wheels import make_wheel


def unpack(file, session=None):
    return (session or context_with()).store.unpack_all([file])[0]


def wheel_with(*members):
    """A good wheel, plus members that its RECORD does not list."""
    path = make_wheel(Path("wheels"), "demo", "1.0")
    with zipfile.ZipFile(path, "a") as archive:
        for member in members:
            archive.writestr(*member)
    return path


def test_contents_match_zipfile():
    noise = random.Random(0).randbytes(700_000)
    path = wheel_with(
        ("demo/big.so", noise + bytes(9_000_000) + noise, zipfile.ZIP_DEFLATED),
        ("demo/stored.bin", noise, zipfile.ZIP_STORED),
        ("demo/empty", b"", zipfile.ZIP_DEFLATED),
        ("demo/naïve, name.txt", b"x"),
    )
    wheel = unpack(artifact_of(path))
    with zipfile.ZipFile(path) as archive:
        expected = {name: archive.read(name) for name in archive.namelist() if not name.endswith("RECORD")}
    assert {
        file.path: (wheel.folder / "purelib" / file.path).read_bytes() for file in wheel.files["purelib"]
    } == expected
    assert all(file.digest.startswith("sha256=") for file in wheel.files["purelib"])


@pytest.mark.parametrize(
    "name",
    ["../out", "demo/../../out", "{here}/out", "..\\out", "C:/out", "demo-1.0.data/scripts/../../../out"],
)
def test_a_member_cannot_leave_its_folder(name, tmp_path):
    with pytest.raises(Fault, match="outside the environment"):
        unpack(artifact_of(wheel_with((name.format(here=tmp_path), "x"))))
    assert not list(tmp_path.rglob("out"))


def test_a_script_name_cannot_leave_its_folder():
    with pytest.raises(Fault, match="outside the environment"):
        unpack(package("demo", info={"entry_points.txt": "[console_scripts]\n../../out = demo:main\n"}).file)


def test_a_link_in_a_wheel_becomes_a_plain_file(tmp_path):
    link = zipfile.ZipInfo("demo/link")
    link.external_attr = 0o120777 << 16
    wheel = unpack(artifact_of(wheel_with((link, str(tmp_path)))))
    assert (wheel.folder / "purelib/demo/link").read_text() == str(tmp_path)


@pytest.mark.parametrize(
    ("member", "words"),
    [
        (("demo-1.0.data", "x"), "not in a folder"),
        (("demo-1.0.data/odd/x", "x"), "not in a folder of demo-1.0.data that the standard names"),
        (("demo/__init__.py/x", "x"), "a file and a folder"),
        (("other-1.0.dist-info/METADATA", "x"), "exactly one .dist-info"),
        (("demo-1.0.dist-info/entry_points.txt", "[console_scripts]\nx = ???"), "entry points"),
        (("demo/x", "x", zipfile.ZIP_BZIP2), "other than deflate"),
    ],
)
def test_a_malformed_wheel_is_named(member, words):
    with pytest.raises(Fault, match=f"demo-1.0-py3-none-any.whl is not a valid wheel.*{words}"):
        unpack(artifact_of(wheel_with(member)))


def claiming(size):
    path = wheel_with(("demo/zeros", bytes(2_000_000), zipfile.ZIP_DEFLATED))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size)
    path.write_bytes(data)
    return artifact_of(path)


def test_expansion_is_limited_by_what_is_claimed_and_by_what_is_true():
    with pytest.raises(Fault, match=r"would unpack to 4\.0 GB, over the limit of 256 MB"):
        unpack(claiming(4_000_000_000))
    with pytest.raises(Fault, match="larger than it claims"):
        unpack(claiming(10))


def test_the_number_of_members_is_limited(monkeypatch):
    monkeypatch.setattr("gpuresolve.fetch.cache.layout.MAX_MEMBERS", 4)
    with pytest.raises(Fault, match="holds 5 files, over the limit of 4"):
        unpack(artifact_of(wheel_with(("demo/extra", "x"))))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10_000), st.integers(1, 255))
def test_a_flipped_byte_gives_a_fault_or_the_right_bytes(place, flip):
    path = wheel_with()
    data = bytearray(path.read_bytes())
    data[place % len(data)] ^= flip
    path.write_bytes(data)
    with contextlib.suppress(Fault):
        module = unpack(artifact_of(path)).folder / "purelib/demo/__init__.py"
        assert not module.exists() or module.read_text() == "__version__ = '1.0'\n"


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.write_text("longer than it was before"),
        lambda path: (path.write_bytes(path.read_bytes()[::-1]), os.utime(path, (5, 5))),
        lambda path: path.chmod(0o755),
        lambda path: path.unlink(),
        lambda path: (path.parents[2] / "manifest.json").write_text('{"format": 1, "fi'),
    ],
    ids=["resized", "same size", "mode", "deleted", "manifest"],
)
def test_a_damaged_entry_is_unpacked_again(harm):
    file = package("demo").file
    module = unpack(file).folder / "purelib/demo/__init__.py"
    before = module.read_bytes(), module.stat().st_mode
    harm(module)
    assert unpack(file).damaged_file() is None
    assert (module.read_bytes(), module.stat().st_mode) == before


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("replacement", ["another wheel", "no archive"])
def test_a_local_wheel_with_the_wrong_hash_is_named_and_never_cached(replacement, is_cached):
    path, session = wheel_with(), context_with()
    file, original = artifact_of(path), path.read_bytes()
    if is_cached:
        unpack(file)
    if replacement == "another wheel":
        wheel_with(("demo/added.py", "x"))
    else:
        path.write_bytes(original[:100])
    with pytest.raises(Fault, match="is damaged or was replaced: its SHA-256 hash is"):
        unpack(file, session)
    assert (session.store.folder / "wheels" / file.sha256).exists() == is_cached
    path.write_bytes(original)
    assert not list(unpack(file).folder.rglob("added.py"))


def test_the_caller_hears_of_each_wheel_once_whether_or_not_it_was_cached(monkeypatch):
    # Otherwise a file this new is hashed again, beside the other wheel, and either may be ready first.
    monkeypatch.setattr("gpuresolve.fetch.cache.digests._SETTLED_SECONDS", -9)
    cached, new, heard = package("cached").file, package("new").file, []
    unpack(cached)
    wheels = context_with().store.unpack_all([new, cached, new], lambda *pair: heard.append(pair))
    assert [wheel.info for wheel in wheels] == ["new-1.0.dist-info", "cached-1.0.dist-info", "new-1.0.dist-info"]
    assert heard == [(cached, wheels[1]), (new, wheels[0])]


def test_changed_times_alone_are_no_damage():
    file, session = package("demo").file, context_with()
    module = unpack(file).folder / "purelib/demo/__init__.py"
    os.utime(module, (5, 5))
    unpack(file, session)
    assert module.stat().st_mtime == 5
    assert not session.reporter.heard


def test_a_manifest_of_format_1_is_read(tmp_path):
    (tmp_path / "manifest.json").write_text(
        '{"format":1,"info":"a-1.dist-info","root":"purelib","files":{"purelib":[["a.py","sha256=x",3,7,33188,9]]},'
        '"scripts":[["a","a","main","console"]]}'
    )
    files = {"purelib": [File("a.py", "sha256=x", size=3, crc=7, mode=0o100644, mtime_ns=9)]}
    assert Unpacked.load(tmp_path) == Unpacked(
        tmp_path, "a-1.dist-info", "purelib", files, [("a", "a", "main", "console")]
    )
