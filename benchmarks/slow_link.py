"""A model of a distant server, on loopback: each connection has a fixed rate, and each request waits a round trip.

There is no limit on the connections together, no TLS, no loss and no slow start.
"""

import functools
import hashlib
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

BYTES_PER_SECOND, ROUND_TRIP = 10_000_000, 0.030
PIECE = 1 << 18


@functools.cache
def page_of(folder: Path) -> bytes:
    links = []
    for wheel in sorted(folder.glob("*.whl")):
        digest = hashlib.sha256()
        with wheel.open("rb") as stream:
            while piece := stream.read(PIECE):
                digest.update(piece)
        links.append(f'<a href="{quote(wheel.name)}#sha256={digest.hexdigest()}">{wheel.name}</a>')
    return "\n".join(links).encode()


@contextmanager
def slow_link(folder: Path) -> Iterator[str]:
    """Serves the folder's wheels, and yields the address of a page that links to them."""
    page, wheels = page_of(folder), {f"/{wheel.name}": wheel for wheel in folder.glob("*.whl")}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            time.sleep(ROUND_TRIP)
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            time.sleep(ROUND_TRIP)
            if wheel := wheels.get(unquote(self.path)):
                self.send_wheel(wheel)
            else:
                self.start(200 if self.path == "/" else 404, {"Content-Type": "text/html", "Content-Length": len(page)})
                self.wfile.write(page if self.command == "GET" else b"")

        do_HEAD = do_GET

        def send_wheel(self, wheel: Path) -> None:
            size = wheel.stat().st_size
            first, end, headers = 0, size, {"Accept-Ranges": "bytes", "ETag": f'"{size}"'}
            if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
                first = int(wanted[1]) if wanted[1] else max(size - int(wanted[2]), 0)
                end = min(int(wanted[2]) + 1, size) if wanted[1] and wanted[2] else size
                headers["Content-Range"] = f"bytes {first}-{end - 1}/{size}"
            self.start(206 if wanted else 200, headers | {"Content-Length": end - first})
            due = time.monotonic()
            with wheel.open("rb") as stream:
                for offset in range(first, end if self.command == "GET" else first, PIECE):
                    count = min(PIECE, end - offset)
                    # A client that stalls earns no burst beyond what one round trip holds.
                    due = max(due, time.monotonic() - ROUND_TRIP) + count / BYTES_PER_SECOND
                    time.sleep(max(due - time.monotonic(), 0))
                    self.connection.sendfile(stream, offset, count)

        def start(self, status: int, headers: dict) -> None:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

        def log_message(self, *arguments: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
