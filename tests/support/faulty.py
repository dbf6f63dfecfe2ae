"""A file server on loopback that misbehaves to order. It can also act as a proxy for plain HTTP."""

import hashlib
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from gpuresolve.model.plan import Artifact


class FaultyServer(ThreadingHTTPServer):
    """Each request takes the next of `faults`: a status, (status, headers), "drop", "stall", "silence" or None.

    "drop" and "stall" come after half of the body. The first `hang_ups` connections are closed before any reply, and
    before the TLS handshake ends. Use it as a context manager.
    """

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls, self.hang_ups = tls, 0
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, [], []
        self.ranges = True
        self.stalled, self.ending = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_request(self):
        connection, address = super().get_request()
        if self.hang_ups:
            self.hang_ups -= 1
            with connection:
                connection.recv(1 << 16)
            raise ConnectionAbortedError
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, address

    def offer(self, filename, data):
        self.files[f"/{filename}"] = data
        return Artifact(filename, f"{self.url}/{filename}", hashlib.sha256(data).hexdigest(), len(data))

    def seen(self, header):
        return [headers.get(header) for _, headers in self.requests]

    def handle_error(self, request, client_address):
        """Clients that hang up are expected."""

    def __exit__(self, *error):
        self.ending.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        fault = server.faults.pop(0) if server.faults else None
        data = server.files.get(urlsplit(self.path).path)
        if fault == "silence":
            server.ending.wait()
        elif isinstance(fault, tuple):
            self._reply(*fault)
        elif isinstance(fault, int) or data is None:
            self._reply(fault or 404, {})
        else:
            self._serve(data, fault)

    def _serve(self, data, fault):
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        status, headers = 200, {"ETag": tag} | ({"Accept-Ranges": "bytes"} if self.server.ranges else {})
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted and self.server.ranges and self.headers.get("If-Range", tag) == tag:
            start, last = int(wanted[1]), min(int(wanted[2] or len(data)), len(data) - 1)
            if start >= len(data):
                self._reply(416, {})
                return
            headers["Content-Range"] = f"bytes {start}-{last}/{len(data)}"
            status, data = 206, data[start : last + 1]
        self._reply(status, headers | {"Content-Length": len(data)}, data[: len(data) // 2] if fault else data)
        if fault == "stall":
            self.server.stalled.set()
            self.server.ending.wait()

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
