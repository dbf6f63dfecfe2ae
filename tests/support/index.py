"""A package index on loopback, and look-alikes of torch's wheels and of the vendors' indexes."""

import hashlib
import html
import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote
from zipfile import ZipFile

from packaging.utils import canonicalize_name
from pytest_httpserver import HTTPServer
from werkzeug import Response

from support.wheels import make_wheel

LINUX = "py3-none-manylinux_2_28_x86_64"


@dataclass
class Entry:
    path: Path
    project: str
    #: The index that lists it, such as "simple" or "whl/cu126".
    folder: str
    requires_python: str | None = None
    yanked: str | None = None
    uploaded: str | None = None
    #: What its page links to, where that is another host.
    href: str | None = None

    @property
    def link(self):
        return f"/{self.folder}/{quote(self.path.name)}"

    @property
    def metadata(self):
        with ZipFile(self.path) as archive:
            return archive.read(next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA")))


@dataclass
class Index:
    """Folders under `whl/` behave as PyTorch's: static HTML, root-relative links, and 403 for what is missing."""

    server: HTTPServer
    root: Path
    html: bool = False
    ranges: bool = True
    sidecars: bool = False
    hashes: bool = True
    #: By the start of a path, the statuses that its next requests get. Pass `itertools.repeat` for a lasting fault.
    faults: dict[str, Iterator[int]] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    #: (path, Range header) of every request.
    requests: list[tuple[str, str | None]] = field(default_factory=list)

    @property
    def url(self):
        return self.url_of("simple")

    def url_of(self, folder):
        return f"http://127.0.0.1:{self.server.port}/{folder}"

    def add(self, name, version, *, folder="simple", yanked=None, uploaded=None, **wheel):
        path = make_wheel(self.root / folder, name, version, **wheel)
        self.add_file(
            path, name, folder, requires_python=wheel.get("requires_python"), yanked=yanked, uploaded=uploaded
        )
        return path

    def add_file(self, path, project, folder="simple", **fields):
        self.entries.append(Entry(path, canonicalize_name(project), folder, **fields))

    def add_torch(self, version, label, targets=(), *, name="torch", tag=LINUX, folder=None, **fields):
        """`label` is "cu126", "rocm7.2" or "cpu"; a version that carries it goes to PyTorch's index by default."""
        folder = folder or (f"whl/{label}" if "+" in version else "simple")
        files = torch_files(name, version, label, targets)
        return self.add(name, version, folder=folder, tag=tag, files=files, **fields)

    def respond(self, request):
        path = unquote(request.path)
        self.requests.append((path, request.headers.get("Range")))
        for start, statuses in self.faults.items():
            if path.startswith(start) and (status := next(statuses, None)):
                return Response(status=status)
        for entry in self.entries:
            if path == unquote(entry.link):
                data = entry.path.read_bytes()
                reply = Response(data)
                return (
                    reply.make_conditional(request, accept_ranges=True, complete_length=len(data))
                    if self.ranges
                    else reply
                )
            if path == f"{unquote(entry.link)}.metadata" and self.sidecars:
                return Response(entry.metadata)
        folder, _, project = path.strip("/").rpartition("/")
        is_vendor = folder.startswith("whl")
        listed = [one for one in self.entries if one.project == project and folder in (one.folder, one.folder[:3])]
        if not listed and (folder, project) != ("whl", "torch"):
            return Response(status=403 if is_vendor else 404)
        if self.html or folder != "simple":
            return Response("\n".join(self._anchor(entry, is_vendor) for entry in listed), content_type="text/html")
        page = {"meta": {"api-version": "1.1"}, "name": project, "files": [self._json(entry) for entry in listed]}
        return Response(json.dumps(page), content_type="application/vnd.pypi.simple.v1+json")

    def _json(self, entry):
        return {
            "filename": entry.path.name,
            "url": entry.link,
            "hashes": {"sha256": _sha256(entry.path.read_bytes())} if self.hashes else {},
            "size": entry.path.stat().st_size,
            "requires-python": entry.requires_python,
            "yanked": entry.yanked or False,
            "upload-time": entry.uploaded,
            "core-metadata": self._has_sidecar(entry) and {"sha256": _sha256(entry.metadata)},
        }

    def _anchor(self, entry, is_vendor):
        attributes = {
            "href": (entry.href or entry.link) + (f"#sha256={_sha256(entry.path.read_bytes())}" if self.hashes else ""),
            "data-requires-python": None if is_vendor else entry.requires_python,
            "data-yanked": entry.yanked,
            "data-upload-time": entry.uploaded,
            "data-core-metadata": self._has_sidecar(entry) and f"sha256={_sha256(entry.metadata)}",
        }
        spelt = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items() if value)
        return f"<a {spelt}>{entry.path.name}</a><br/>"

    def _has_sidecar(self, entry):
        return self.sidecars and entry.path.suffix == ".whl"


@contextmanager
def serve(root, **behaviour):
    server = HTTPServer(host="127.0.0.1", threaded=True)
    server.start()
    index = Index(server, root, **behaviour)
    server.expect_request(re.compile(".*")).respond_with_handler(index.respond)
    try:
        yield index
    finally:
        # Stopping waits for the server's next poll, half a second away.
        threading.Thread(target=server.stop, daemon=True).start()


def torch_files(name, version, label, targets=()):
    """The members by which a wheel of torch or a companion tells its build. `targets` are sm numbers or gfx names."""
    cuda = f"{label[2:-1]}.{label[-1]}" if label.startswith("cu") else None
    hip = f"{label[4:]}.41134" if label.startswith("rocm") else None
    full = f"{version.partition('+')[0]}+{label}"
    files = {f"{name}/__init__.py": "from .version import __version__\n"}
    if name != "torch":
        return files | {f"{name}/version.py": f"__version__ = {full!r}\n"}
    files["torch/version.py"] = f"__version__ = {full!r}\ncuda = {cuda!r}\nhip = {hip!r}\n"
    if cuda:
        flags = ";".join(f"-gencode;arch=compute_{sm},code=sm_{sm}" for sm in targets)
        files["torch/include/ATen/cuda/CUDAConfig.h"] = f'#define NVCC_FLAGS_EXTRA "{flags}"\n'
    if hip:
        files |= {f"torch/lib/rocblas/library/TensileLibrary_lazy_gfx{gfx}.dat": "" for gfx in targets}
    return files


def _sha256(data):
    return hashlib.sha256(data).hexdigest()
