"""Large files come out whole, whether or not they bypass the page cache."""

import errno
import os
import random

import pytest

from gpuresolve.fetch.cache import writer
from gpuresolve.fetch.cache.writer import LARGE, Writer


def written(path, data, one=None, piece=300_001):
    with path.open("wb", buffering=0) as stream:
        pieces = (data[start : start + piece] for start in range(0, len(data), piece))
        (one or Writer()).write(stream.fileno(), pieces, len(data))
    return path.read_bytes()


@pytest.mark.parametrize("size", [0, LARGE - 1, LARGE, LARGE + 4097])
@pytest.mark.parametrize("piece", [300_001, 2 * LARGE])
def test_contents(tmp_path, size, piece):
    data = random.Random(size).randbytes(size)
    assert written(tmp_path / "file", data, piece=piece) == data


def test_filesystem_without_direct_writes(tmp_path, monkeypatch):
    def refuse(descriptor, command, flags):
        if flags:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr("fcntl.fcntl", refuse)
    one, data = Writer(), random.Random(0).randbytes(LARGE + 5)
    assert (written(tmp_path / "file", data, one), one.is_direct) == (data, False)


def test_slow_disk_goes_back_to_the_page_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_FAST", float("inf"))
    one, data = Writer(), random.Random(0).randbytes(LARGE + 5)
    assert (written(tmp_path / "file", data, one), one.is_direct) == (data, False)
