"""Gives up on a server that sends too slowly. A socket's time-out never would: it restarts with every byte."""

import functools
import http.client
import io
import socket
import time
from typing import Any

#: In bytes a second, for one connection. A modem of the 1990s is ten times as fast.
MIN_RATE = 500


class TooSlow(TimeoutError):
    """The reply has fallen a whole time-out behind `MIN_RATE`."""


@functools.cache
def paced(connection_class: type) -> type:
    """The same kind of connection, with the headers and body of its replies held to `MIN_RATE`."""
    if getattr(connection_class, "response_class", None) is _Response:
        return connection_class
    return type(connection_class.__name__, (connection_class,), {"response_class": _Response})


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        if timeout := sock.gettimeout():
            self.fp = io.BufferedReader(_PacedReader(sock, self.fp.detach(), timeout))


class _PacedReader(io.RawIOBase):
    """Waiting uses up the time-out and bytes earn it back. Time that the caller spends between reads is free."""

    def __init__(self, sock: socket.socket, stream: Any, timeout: float) -> None:
        """`stream` is the socket's file, which keeps it open after its connection has let go of it."""
        self._socket, self._stream, self._timeout, self._seconds_left = sock, stream, timeout, timeout

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._socket.fileno()

    def readinto(self, buffer: Any) -> int:
        if self._seconds_left < 0:
            raise TooSlow
        start = time.monotonic()
        count: int = self._socket.recv_into(buffer)
        self._seconds_left = min(self._timeout, self._seconds_left + start - time.monotonic() + count / MIN_RATE)
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()
