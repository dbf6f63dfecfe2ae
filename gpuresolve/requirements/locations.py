"""Parses the paths and URLs of direct requirements."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, parse_qsl, unquote, urlsplit

from gpuresolve.model.plan import Artifact, DirectSource
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.hashes import ALGORITHMS, checked_hash
from gpuresolve.util.urls import local_path

ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2", ".tar.xz", ".tar")
URL = re.compile(r"(?:[a-z][a-z0-9+.-]+://|file:|git\+)", re.IGNORECASE)
_GIT_SCHEMES = ("https", "http", "ssh", "git", "file")


@dataclass(frozen=True)
class Location:
    source: DirectSource
    #: From the URL's `#egg=`: a name, perhaps with extras.
    egg: str | None = None
    sha256: str | None = None


def direct_source(url: str, folder: Path) -> DirectSource:
    """Where the URL of a `name @ url` requirement points. A relative one starts from `folder`."""
    return locate(url, [folder]).source


def is_location(text: str) -> bool:
    """Whether `text` is a path or URL. As in pip, a bare word is a name even if such a folder exists."""
    return "/" in text or os.sep in text or text.startswith((".", "~", "file:")) or text.lower().endswith(ARCHIVES)


def locate(text: str, folders: Sequence[Path]) -> Location:
    """A relative path is looked for in each of the folders."""
    if not URL.match(text):
        if re.match(r"[\w.-]+@[\w.-]+:", text):
            raise BadInput(f"write {text} as git+ssh://{text.replace(':', '/', 1)}")
        path, _, fragment = text.partition("#egg=")
        return Location(_local(Path(os.path.expanduser(path)), folders), fragment or None)
    address, _, fragment = text.partition("#")
    options = {key: values[0] for key, values in parse_qs(fragment.replace("+", "%2B")).items()}
    subdirectory = options.get("subdirectory")
    if subdirectory and (os.path.isabs(subdirectory) or ".." in Path(subdirectory).parts):
        raise BadInput(f"the subdirectory {subdirectory} lies outside its project")
    try:
        source = _from_url(address, subdirectory, folders)
    except ValueError as error:
        raise BadInput(f"{address} is not a valid URL: {error}") from error
    if source.kind == "archive":
        source = replace(source, hashes=_hashes(fragment))
    return Location(source, options.get("egg"), options.get("sha256"))


def _hashes(fragment: str) -> tuple[str, ...]:
    """Whatever looks like a digest is taken for one, so that a misspelt algorithm is not passed over."""
    options = ((key, value) for key, value in parse_qsl(fragment) if key not in ("egg", "subdirectory"))
    stated = (pair for pair in options if pair[0].lower() in ALGORITHMS or re.fullmatch("[0-9a-fA-F]{32,}", pair[1]))
    return tuple(checked_hash(*pair) for pair in stated)


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2])


def _from_url(url: str, subdirectory: str | None, folders: Sequence[Path]) -> DirectSource:
    parts = urlsplit(url.removeprefix("git+"))
    if url.startswith(("git+", "git:")):
        if parts.scheme not in _GIT_SCHEMES:
            raise BadInput(f"{url} is not a git URL such as git+https://host/repo or git+ssh://git@host/repo")
        repository, at, revision = parts.path.rpartition("@") if "@" in parts.path else (parts.path, "", "")
        if at and (not revision or revision.startswith("-")):
            raise BadInput(f"{url} should have a branch, tag or commit after its @")
        return DirectSource(
            "git", f"{parts.scheme}://{parts.netloc}{repository}", subdirectory, revision=unquote(revision) or None
        )
    if path := local_path(url):
        if parts.netloc not in ("", "localhost", "."):
            raise BadInput(f"{url} names a host; write file:///absolute/path, or a plain path")
        return _local(Path(f".{path}") if parts.netloc == "." else path, folders, subdirectory)
    if parts.scheme not in ("http", "https"):
        raise BadInput(f"{parts.scheme} URLs are not supported; use https, file or git+, or name a local checkout")
    if parts.path.endswith(".git"):
        raise BadInput(f"{url} is a git repository; write git+{url}")
    return DirectSource("archive", url, subdirectory)


class MissingPath(BadInput):
    """A requirement names a file or folder that is not on this machine."""


def _local(path: Path, folders: Sequence[Path], subdirectory: str | None = None) -> DirectSource:
    places = (folder / path for folder in folders)
    existing = next((Path(os.path.abspath(place)) for place in places if os.path.exists(place)), None)
    if existing is None:
        raise MissingPath(f"{path} does not exist")
    if existing.is_dir():
        if not any((existing / (subdirectory or "") / name).is_file() for name in ("pyproject.toml", "setup.py")):
            raise BadInput(f"{path} is not a Python project: it has neither pyproject.toml nor setup.py")
        return DirectSource("directory", existing.as_uri(), subdirectory)
    if not existing.name.lower().endswith(ARCHIVES):
        raise BadInput(f"{path} is not a wheel or a source archive; to read requirements from it, use -r {path}")
    return DirectSource("archive", existing.as_uri(), subdirectory)


def archive_of(source: DirectSource) -> Artifact:
    return Artifact(file_name(source.url), source.url, hashes=source.hashes)
