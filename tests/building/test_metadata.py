"""Metadata of projects without wheels: when it is read, when it is asked for, and when it is remembered."""

import io
import tarfile
import zipfile
from pathlib import Path

import pytest

from gpuresolve.build import archives
from gpuresolve.fetch.pypi.metadata import Metadata
from gpuresolve.model.plan import Artifact, DirectSource
from gpuresolve.model.request import Request
from gpuresolve.rules.tags import parse_target
from gpuresolve.util.errors import BadInput
from support.projects import calls, make_project, make_sdist
from support.wheels import metadata

IMPORTS_TORCH = "import torch\nfrom setuptools import setup\n"


@pytest.fixture
def read(session):
    def call(path, gpu="sm+80"):
        url = path.absolute().as_uri()
        source = DirectSource("directory", url) if path.is_dir() else Artifact(path.name, url)
        target = parse_target(f"linux-x86_64-glibc+2.28-python+3.11-{gpu}", session.rules)
        return Metadata.parse(session.metadata_builder.source_metadata("", source, Request((), (target,)))[0])

    return call


def test_binding_pkg_info_runs_nothing(read, tmp_path):
    sdist = make_sdist(tmp_path, "demo", "1", pkg_info=metadata("demo", "1", ["alpha"]))
    assert (read(sdist).requires, calls()) == (("alpha",), [])


@pytest.mark.parametrize("pkg_info", [None, metadata("demo", "1", ["stale"]) + "Dynamic: Requires-Dist\n"])
def test_other_pkg_info_is_asked_for_once(read, tmp_path, pkg_info):
    sdist = make_sdist(tmp_path, "demo", "1", requires=["alpha"], pkg_info=pkg_info)
    assert read(sdist).requires == read(sdist).requires == ("alpha",)
    assert calls() == ["demo metadata"]


def test_a_project_table_runs_nothing(read, tmp_path):
    table = """[project]
        name = "demo"
        version = "1"
        requires-python = ">=3.9"
        optional-dependencies.Fast_IO = ["beta; os_name == 'nt' or os_name == 'posix'"]"""
    found = read(make_project(tmp_path / "demo", "demo", "1", files={"pyproject.toml": table}))
    marked = 'beta; (os_name == "nt" or os_name == "posix") and extra == "fast-io"'
    assert (found, calls()) == (Metadata("demo", "1", ">=3.9", (marked,), ("fast-io",)), [])


def test_a_folder_is_asked_again_only_after_a_change(read, tmp_path):
    folder = make_project(tmp_path / "demo", "demo", "1", files={"setup.py": "open('generated', 'w').close()"})
    assert read(folder).version == read(folder).version == "1"
    assert calls() == ["demo metadata"]
    (folder / "setup.py").write_text("spec['version'] = '2'")
    assert read(folder).version == "2"


@pytest.mark.parametrize(
    ("files", "pkg_info"),
    [
        ({}, metadata("ext", "1", ["einops"]) + "Dynamic: requires-dist\n"),
        ({"ext.egg-info/requires.txt": "einops\n"}, None),
    ],
)
def test_an_extensions_sdist_is_read_without_torch_and_gains_it(read, tmp_path, files, pkg_info):
    sdist = make_sdist(tmp_path, "ext", "1", files=files | {"setup.py": IMPORTS_TORCH}, pkg_info=pkg_info)
    assert (sorted(read(sdist).requires), calls()) == (["einops", "torch"], [])


def test_an_extensions_literal_setup_call_is_read_without_torch(read, tmp_path):
    setup = IMPORTS_TORCH + "setup(name='ext', version='3', install_requires=['torch>=2'], ext_modules=modules())"
    found = read(make_project(tmp_path / "ext", "ext", "3", files={"setup.py": setup}))
    assert (found.version, found.requires, calls()) == ("3", ("torch>=2",), [])


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("'gfx942', 'gfx1100'", ["gfx942", "gfx1100"]),
        ("'gfx94X-dcgpu', 'gfx110X-all'", ["gfx94X-dcgpu", "gfx110X-all"]),
    ],
)
def test_rocm_is_asked_for_each_targets_gfx(read, tmp_path, monkeypatch, listed, expected):
    monkeypatch.setenv("ROCM_SDK_TARGET_FAMILY", "gfx-of-the-host")
    files = {
        "setup.py": "spec['requires'] = ['device-' + os.environ['ROCM_SDK_TARGET_FAMILY']]",
        "src/rocm_sdk/_dist_info.py": f"AVAILABLE_TARGET_FAMILIES = [{listed}]",
    }
    sdist = make_sdist(tmp_path, "rocm", "7.14", files=files, pkg_info=metadata("rocm", "7.14", ["device-default"]))
    found = [read(sdist, gpu).requires for gpu in ("gfx+942", "gfx+1100") * 2]
    assert found == [(f"device-{name}",) for name in expected * 2]
    assert calls() == ["rocm metadata"] * 2


def test_a_zip_keeps_its_scripts_executable(tmp_path):
    with zipfile.ZipFile("main", "w") as archive:
        member = zipfile.ZipInfo("top/configure")
        member.external_attr = 0o100755 << 16
        archive.writestr(member, "")
    assert (archives.unpack(Path("main"), "main", tmp_path / "out") / "configure").stat().st_mode & 0o100


@pytest.mark.parametrize(
    ("name", "size", "message"), [("../outside", 1, "outside the destination"), ("big", 200, "more than the limit")]
)
def test_archives_stay_inside_their_folder_and_limits(tmp_path, monkeypatch, name, size, message):
    monkeypatch.setattr(archives, "MAX_BYTES", 100)
    with tarfile.open("bad.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.size = size
        archive.addfile(member, io.BytesIO(bytes(size)))
    with pytest.raises(BadInput, match=message):
        archives.unpack(Path("bad.tar.gz"), "bad.tar.gz", tmp_path / "out")
    assert not (tmp_path / "outside").exists()


def test_links_are_kept_and_never_written_through(tmp_path):
    def pack(*members):
        with tarfile.open("links.tar", "w") as archive:
            for name, kind, target in members:
                member = tarfile.TarInfo(name)
                member.type, member.linkname = kind, target
                archive.addfile(member)
        return Path("links.tar")

    good = pack(("a", tarfile.REGTYPE, ""), ("soft", tarfile.SYMTYPE, "a"), ("hard", tarfile.LNKTYPE, "a"))
    root = archives.unpack(good, good.name, tmp_path / "good")
    assert (root / "soft").samefile(root / "hard")
    with pytest.raises(BadInput, match="outside the destination"):
        archives.unpack(pack(("up", tarfile.SYMTYPE, ".."), ("up/x", tarfile.REGTYPE, "")), "bad", tmp_path / "bad")
    assert not (tmp_path / "x").exists()


def test_a_web_page_saved_as_an_archive(read):
    Path("demo-1.tar.gz").write_text("<html>Sign in</html>")
    with pytest.raises(BadInput, match=r"cannot unpack demo-1\.tar\.gz"):
        read(Path("demo-1.tar.gz"))


def test_an_extension_may_spell_a_requirement_as_old_tools_allowed(read, tmp_path):
    pkg_info = metadata("ext", "1", ["einops>=0.6.*"])
    sdist = make_sdist(tmp_path, "ext", "1", files={"setup.py": IMPORTS_TORCH}, pkg_info=pkg_info)
    assert sorted(read(sdist).requires) == ["einops>=0.6.*", "torch"]


def test_an_encrypted_zip_is_bad_input(tmp_path):
    with zipfile.ZipFile("locked.zip", "w") as archive:
        archive.writestr("top/setup.py", "")
        archive.getinfo("top/setup.py").flag_bits |= 1
    with pytest.raises(BadInput, match=r"cannot unpack locked\.zip: .*encrypted"):
        archives.unpack(Path("locked.zip"), "locked.zip", tmp_path / "out")


@pytest.mark.parametrize(
    ("compression", "damage"), [("gz", "cut short"), ("bz2", "overwritten"), ("xz", "overwritten")]
)
def test_a_damaged_archive_is_bad_input(tmp_path, compression, damage):
    path = Path(f"demo.tar.{compression}")
    Path("data").write_text(" ".join(map(str, range(200_000))))
    with tarfile.open(path, f"w:{compression}") as archive:
        archive.add("data")
    data = path.read_bytes()
    path.write_bytes(data[:-2000] + (b"" if damage == "cut short" else b"\xff" * 1000 + data[-1000:]))
    with pytest.raises(BadInput, match=f"cannot unpack {path}"):
        archives.unpack(path, path.name, tmp_path / "out")


def test_gzips_checksum_is_compared_and_bytes_after_it_are_ignored(tmp_path):
    path = Path("demo.tar.gz")
    Path("data").write_text("as published")
    with tarfile.open(path, "w:gz", compresslevel=0) as archive:
        archive.add("data")
    data = path.read_bytes()
    path.write_bytes(data + b"signature")
    assert (archives.unpack(path, path.name, tmp_path / "whole") / "data").read_text() == "as published"
    path.write_bytes(data.replace(b"as published", b"as corrupted"))
    with pytest.raises(BadInput, match=f"cannot unpack {path}: CRC check failed"):
        archives.unpack(path, path.name, tmp_path / "damaged")
