import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gpuresolve.fetch.cache.unpack import Unpackers, unpack
from gpuresolve.util import workers
from gpuresolve.util.errors import Fault
from support.wheels import make_wheel


def unpack_in_processes(data=b"contents"):
    """Returns what the wheel's member unpacks to, after `data` has been put in the place of its bytes."""
    path = make_wheel(Path("wheels"), "demo", "1.0")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("demo/data", b"contents")
    path.write_bytes(path.read_bytes().replace(b"contents", data))
    with workers.workers(2, use_processes=True) as pool:
        unpacked = unpack(path, path.name, Path("out").absolute(), Unpackers(pool, set()), lambda share: None)
    assert unpacked.damaged_file(read_all=True) is None
    return (unpacked.folder / "purelib/demo/data").read_bytes()


def test_a_process_does_the_work():
    with workers.workers(1, use_processes=True) as pool:
        assert pool.submit(os.getpid).result() != os.getpid()
    assert unpack_in_processes() == b"contents"


def test_a_damaged_member_is_named():
    with pytest.raises(Fault, match="demo/data fails its checksum"):
        unpack_in_processes(b"CONTENTS")


@pytest.mark.parametrize(("owner", "name", "value"), [(sys, "executable", "gone"), (workers, "_SERVE", "pass")])
def test_threads_take_over_from_a_process_that_cannot_start_or_dies(monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    assert unpack_in_processes() == b"contents"


@pytest.mark.parametrize("utf8_mode", ["0", "1"])
def test_a_process_encodes_file_names_as_its_parent_does(utf8_mode):
    program = """
import sys
from gpuresolve.util.workers import workers
with workers(1, use_processes=True) as pool:
    assert pool.submit(sys.getfilesystemencoding).result() == sys.getfilesystemencoding()
"""
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONUTF8": utf8_mode, "LC_ALL": "C"}, check=True
    )
