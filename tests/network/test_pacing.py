"""A server that drips is given up, and one that is merely slow is not."""

import hashlib
import re
import socket
import threading
import time
from contextlib import suppress

import pytest
from werkzeug import Response

from gpuresolve.model.plan import Artifact
from gpuresolve.util.errors import Unreachable


@pytest.fixture
def dripping(httpserver, session):
    def serve(piece, count, *, headers=()):
        def pieces():
            for _ in range(count):
                time.sleep(0.02)
                yield piece

        httpserver.expect_request(re.compile(".*")).respond_with_handler(lambda _: Response(pieces(), headers=headers))
        return httpserver.url_for("/file.whl"), session.amended(timeout=0.5, retries=0)

    return serve


@pytest.mark.parametrize("headers", [{}, {"Content-Length": "1000"}])
def test_a_dripping_page_or_file_is_given_up(dripping, headers):
    url, session = dripping(b"x", 1000, headers=headers)
    with pytest.raises(Unreachable, match="bytes a second"):
        session.network.get(url, limit=10_000)
    with pytest.raises(Unreachable, match="bytes a second"):
        session.store.fetch(Artifact("file.whl", url))


def test_a_slow_download_may_outlast_the_timeout(dripping):
    url, session = dripping(b"x" * 200, 60)
    artifact = Artifact("file.whl", url, hashlib.sha256(b"x" * 12_000).hexdigest())
    assert session.store.fetch(artifact).stat().st_size == 12_000


def test_dripping_headers_are_given_up(session):
    def drip():
        with suppress(OSError), listener.accept()[0] as connection:
            for byte in b"HTTP/1.1 200 OK\r\nPadding: " + b"x" * 1000:
                connection.send(bytes([byte]))
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        with pytest.raises(Unreachable, match="bytes a second"):
            network = session.amended(timeout=0.5, retries=0).network
            network.get(f"http://127.0.0.1:{listener.getsockname()[1]}/", limit=100)
