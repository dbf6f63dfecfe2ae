"""Asks a server for the size of a file. HTML index pages, which both vendors use, state none."""

import re
from pathlib import Path

from gpuresolve.fetch.http.client import Network
from gpuresolve.model.plan import Artifact
from gpuresolve.util.errors import Fault
from gpuresolve.util.memo import Memo
from gpuresolve.util.reporter import Reporter


def remote_size(artifact: Artifact, network: Network, cache_dir: Path, reporter: Reporter) -> int | None:
    """The size in bytes, if the server tells. It is cached only for a file with a hash, as others may change."""
    memo, key = Memo(cache_dir / "metadata"), f"1 size {artifact.sha256}"
    size: int | None = memo.get(key) if artifact.sha256 else None
    if size is None and not network.offline:
        size = _ask(artifact, network, reporter)
        if size and artifact.sha256:
            memo.put(key, size)
    return size


def _ask(artifact: Artifact, network: Network, reporter: Reporter) -> int | None:
    # Signed links and some proxies refuse HEAD, so this asks for the first byte and leaves the body unread.
    headers = {"Range": "bytes=0-0", "Accept-Encoding": "identity"}
    try:
        with network.open(artifact.url, headers=headers) as response:
            header = {206: "Content-Range", 200: "Content-Length"}.get(response.status_code)
            stated = response.headers.get(header, "") if header and "Content-Encoding" not in response.headers else ""
    except Fault as error:
        reporter.detail(f"cannot learn the size of {artifact.filename}: {error}")
        return None
    total = re.fullmatch(r"(?:bytes \d+-\d+/)?(\d{1,15})", stated)
    return int(total[1]) if total else None
