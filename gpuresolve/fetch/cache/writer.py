"""Writes unpacked files. Large ones go straight to a disk that is fast enough.

Filling the page cache with gigabytes of GPU code, most of which is never read, can cost as much as inflating them.
"""

import errno
import mmap
import os
import time
from collections.abc import Iterable

LARGE = 8 << 20
_BLOCK = 4 << 20
#: Bytes a second, for one writer. On a slower disk the page cache wins, by letting the install end sooner.
_FAST = 400e6
_TRIAL = 128 << 20
_DIRECT = getattr(os, "O_DIRECT", 0)


class Writer:
    """For one filesystem. It may be used from several threads at once."""

    def __init__(self) -> None:
        self.is_direct = bool(_DIRECT)
        self._written, self._seconds = 0, 0.0

    def write(self, descriptor: int, pieces: Iterable[bytes], size: int) -> None:
        if size < LARGE or not self.is_direct:
            for data in pieces:
                _write_all(descriptor, memoryview(data))
            return
        # Direct writes need an aligned buffer, which a mapping is.
        block, held = memoryview(mmap.mmap(-1, _BLOCK, mmap.MAP_PRIVATE)), 0
        for data in pieces:
            piece = memoryview(data)
            while piece:
                taken = min(len(piece), _BLOCK - held)
                block[held : held + taken], piece = piece[:taken], piece[taken:]
                held = (held + taken) % _BLOCK
                if not held:
                    _write_all(descriptor, block[self._direct(descriptor, block) :])
        _write_all(descriptor, block[:held])

    def _direct(self, descriptor: int, block: memoryview) -> int:
        """How much of the block was written past the page cache."""
        import fcntl

        if not self.is_direct:
            return 0
        began = time.monotonic()
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, _DIRECT)
            done = os.write(descriptor, block)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self.is_direct = False
            return 0
        finally:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        self._written += done
        self._seconds += time.monotonic() - began
        if self._seconds * _FAST > self._written + _TRIAL:
            self.is_direct = False
        return done


def _write_all(descriptor: int, data: memoryview) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
