"""The standalone file. Default tests run its script on a pretend Python."""

import io
import os
import platform
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from gpuresolve.commands.bundle.standalone import MACHINES_UNPACKERS, self_extracting
from gpuresolve.util.files import write_executable

PYTHON = f"""#!/bin/sh
[ "$2" != -S ] || exec {sys.executable} "$@"
shift 7
printf '%s\\n' "$0" "$@"
""".encode()


@pytest.fixture
def file(tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("python/bin/python3")
        member.size, member.mode = len(PYTHON), 0o755
        archive.addfile(member, io.BytesIO(PYTHON))
    write_executable(tmp_path / "the tool", self_extracting(platform.machine(), MACHINES_UNPACKERS, packed.getvalue()))
    (tmp_path / "tmp").mkdir()
    return tmp_path / "the tool"


def start(file, home):
    variables = {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(file.parent / "tmp")}
    return subprocess.Popen([file, "a b"], env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_jobs_that_start_together_share_one_folder(file, tmp_path):
    jobs = [start(file, tmp_path) for _ in range(4)]
    outputs = {job.communicate()[0] for job in jobs}
    (folder,) = (tmp_path / ".cache/gpuresolve-standalone").iterdir()
    assert outputs == {f"{folder}/python/bin/python3\na b\n"}


def test_without_a_home_it_uses_a_private_temporary_folder_but_no_link(file, tmp_path):
    folder = tmp_path / f"tmp/gpuresolve-standalone-{os.getuid()}"
    assert start(file, os.devnull).communicate()[0].startswith(f"{folder}/")
    assert folder.stat().st_mode & 0o77 == 0
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    assert "set GPURESOLVE_UNPACK_DIR" in start(file, os.devnull).communicate()[0]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-8] + bytes(4) + data[-4:]])
def test_a_damaged_file_leaves_nothing(file, tmp_path, damage):
    file.write_bytes(damage(file.read_bytes()))
    job = start(file, tmp_path)
    assert "error: " in job.communicate()[0] and job.returncode == 3
    assert list(tmp_path.rglob("gpuresolve-standalone*/*")) == []


def test_other_systems_are_refused(cli):
    result = cli("standalone", "-o", "tool", "--target", "linux-x86_64-musl+1.2")
    assert result.code == 2 and "for Linux with glibc" in result.err


@pytest.mark.live
@pytest.mark.heavy
def test_an_environment_outlives_the_file_that_made_it(cli, tmp_path):
    assert cli("standalone", "-o", "tool", "--json").json["glibc"] == "2.17"
    subprocess.run(
        ["./tool", "install", "--cpu", "tqdm"], env=os.environ | {"GPURESOLVE_UNPACK_DIR": "own"}, check=True
    )
    Path("own").rename("gone")
    subprocess.run([".venv/bin/python", "-c", "import tqdm"], check=True)
