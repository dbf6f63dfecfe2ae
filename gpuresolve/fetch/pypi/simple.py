"""Parses a project's page of the simple API, in JSON or HTML. No I/O."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from gpuresolve.fetch.pypi.remote_file import RemoteFile, version_in
from gpuresolve.util.errors import Fault
from gpuresolve.util.hashes import stated_hashes
from gpuresolve.util.limits import has_long_number
from gpuresolve.util.redaction import without_credentials

ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01"
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")


def parse_page(project: str, body: bytes, content_type: str, url: str) -> list[RemoteFile]:
    """The project's files. A page on the network cannot point to files on this machine."""
    try:
        entries = _json_entries(body) if "json" in content_type else _html_entries(body, url)
        files = [file for entry in entries if (file := _file(project, entry, url))]
    except (ValueError, TypeError, KeyError, AttributeError, AssertionError, RecursionError) as error:
        raise Fault(f"{url} is not a valid index page: {error}") from error
    return files if url.startswith("file:") else [file for file in files if file.url.startswith("http")]


def _check_version(version: object) -> None:
    if str(version).partition(".")[0] not in ("0", "1"):
        raise ValueError(f"it uses version {version} of the API")


def _json_entries(body: bytes) -> Any:
    # pypi-simple would validate each entry into a model, which takes twelve times as long as reading the page.
    page = json.loads(body)
    _check_version(page.get("meta", {}).get("api-version", "1"))
    return page["files"]


def _html_entries(body: bytes, url: str) -> Iterator[dict[str, Any]]:
    from gpuresolve.fetch.pypi.html_page import HtmlPage

    page = HtmlPage(body.decode(json.detect_encoding(body), "replace"))
    _check_version(page.api_version)
    base = urljoin(url, page.base)
    for link in page.links:
        address, fragment = urldefrag(urljoin(base, link["href"]))
        sidecar = link.get("data-core-metadata", link.get("data-dist-info-metadata"))
        yield {
            "filename": unquote(urlsplit(address).path.rpartition("/")[2]),
            "url": address,
            "hashes": _hashes(fragment),
            "requires-python": link.get("data-requires-python"),
            "yanked": "data-yanked" in link and (link["data-yanked"] or True),
            "upload-time": link.get("data-upload-time"),
            "core-metadata": sidecar is not None and sidecar != "false" and (_hashes(sidecar) or True),
        }


def _hashes(text: str) -> dict[str, str]:
    return {name: value for name, equals, value in (part.partition("=") for part in text.split("&")) if equals}


def _file(project: str, entry: dict[str, Any], page: str) -> RemoteFile | None:
    version = version_in(entry["filename"], project)
    if version is None:
        return None
    url = entry["url"].partition("#")[0]
    if not url.startswith(("https://", "http://")):
        url = urljoin(page, url)
    yanked, size = entry.get("yanked"), entry.get("size")
    sidecar = entry.get("core-metadata", entry.get("dist-info-metadata"))
    hashes, requires_python = entry.get("hashes") or {}, _text(entry.get("requires-python"))
    sha256 = _sha256(hashes)
    return RemoteFile(
        entry["filename"],
        without_credentials(url) if "@" in url else url,
        version,
        sha256,
        size if isinstance(size, int) else None,
        None if requires_python and has_long_number(requires_python) else requires_python,
        (_text(yanked) or "") if yanked else None,
        _text(entry.get("upload-time")),
        (_sha256(sidecar) or "") if sidecar else None,
        hashes="" if sha256 and len(hashes) == 1 else " ".join(stated_hashes(hashes, besides=sha256)),
    )


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _sha256(hashes: object) -> str | None:
    digest = _text(hashes.get("sha256")) if isinstance(hashes, dict) else None
    return digest.lower() if digest and _SHA256.fullmatch(digest) else None
