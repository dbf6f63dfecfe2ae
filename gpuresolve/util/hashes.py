"""Hashes as indexes, locks and requirements state them. Each is carried as `algorithm:digest`, as pip writes it."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from io import BufferedIOBase, RawIOBase
from pathlib import Path
from typing import Any, cast

from gpuresolve.util.errors import BadInput

_NAMES = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3_224", "sha3_256", "sha3_384", "sha3_512")
ALGORITHMS: dict[str, Callable[[], Any]] = {
    **{name: partial(hashlib.new, name, usedforsecurity=False) for name in (*_NAMES, "blake2b", "blake2s")},
    "blake2b_256": partial(hashlib.blake2b, digest_size=32),
}


def stated_hashes(digests: Mapping[str, object], *, besides: str | None = None) -> tuple[str, ...]:
    """Those of an index's or a lock's hashes that can be computed, leaving out the SHA-256 digest `besides`."""
    stated = {f"{name}:{digest}".lower() for name, digest in digests.items() if digest and name.lower() in ALGORITHMS}
    return tuple(sorted(stated - {f"sha256:{besides}"}))


def checked_hash(algorithm: str, digest: str) -> str:
    """A hash that a user wrote."""
    if algorithm.lower() not in ALGORITHMS:
        raise BadInput(f"a hash of the kind {algorithm[:40]!r} cannot be checked; give its sha256")
    length = ALGORITHMS[algorithm.lower()]().digest_size * 2
    if not re.fullmatch(f"[0-9a-fA-F]{{{length}}}", digest):
        raise BadInput(f"{digest[:80]!r} is not a valid {title_of(algorithm)} digest of {length} hexadecimal digits")
    return f"{algorithm}:{digest}".lower()


def title_of(algorithm: str) -> str:
    return re.sub(r"^SHA(?=\d+$)", "SHA-", algorithm.upper())


def file_hashes(path: Path, like: Iterable[str]) -> dict[str, str]:
    """The file's digest by each algorithm that the hashes in `like` use, from one reading."""
    hashers = {name: ALGORITHMS[name]() for name in {stated.partition(":")[0] for stated in like}}
    with path.open("rb", buffering=0) as stream:
        while piece := stream.read(1 << 20):
            for hasher in hashers.values():
                hasher.update(piece)
    return {name: hasher.hexdigest() for name, hasher in hashers.items()}


def hash_stream(stream: BufferedIOBase | RawIOBase, algorithm: str) -> "hashlib._Hash":
    """Hash the rest of an open file, as `hashlib.file_digest` does from Python 3.11 on."""
    hasher: Any = hashlib.new(algorithm)
    buffer = memoryview(bytearray(1 << 18))
    while count := stream.readinto(buffer):
        hasher.update(buffer[:count])
    return cast("hashlib._Hash", hasher)


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hash_stream(stream, "sha256").hexdigest()
