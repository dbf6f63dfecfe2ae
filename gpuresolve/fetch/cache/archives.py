"""Verified files. A download lies in `files/<sha256>/`; a local file or a site's is checked where it is."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpuresolve.fetch.cache.digests import Digests, key_of
from gpuresolve.fetch.cache.disk import holding, lease, take
from gpuresolve.fetch.cache.jobs import Job
from gpuresolve.fetch.http.client import Network
from gpuresolve.model.plan import Artifact
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.files import make_folder
from gpuresolve.util.hashes import file_hashes, title_of
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.urls import local_path

Advance = Callable[[int], None]


def check(artifact: Artifact) -> None:
    """Refuse a file name or digest that is unsafe in a path. Both come from an index or a lock."""
    if not re.fullmatch(r"[^/\\\0]{1,255}", artifact.filename) or artifact.filename in (".", ".."):
        raise BadInput(f"{artifact.filename!r:.120} is not a valid file name")
    if artifact.sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", artifact.sha256):
        raise BadInput(f"{artifact.filename}: {artifact.sha256!r:.80} is not a SHA-256 digest")


class Archives:
    def __init__(self, cache: Path, network: Network, reporter: Reporter, site_caches: Sequence[Path] = ()) -> None:
        self._cache, self._network, self._reporter, self._site_caches = cache, network, reporter, site_caches
        self.digests = Digests(cache / "digests")

    def path(self, artifact: Artifact) -> Path | None:
        """Where the file is, if that takes no download. Its contents are not checked."""
        path = local_path(artifact.url)
        if path is None and (digest := artifact.sha256 or (self.digests.recall(artifact.url) or ("",))[0]):
            path = next(self._site_copies(artifact), None) or self._stored(digest, artifact)
        return path if path and os.path.isfile(path) else None

    def known_digest(self, artifact: Artifact) -> str | None:
        """The digest that the file is sure to have, if that takes no reading and no request."""
        expected = artifact.sha256 and artifact.sha256.lower()
        if local_path(artifact.url) is None:
            return expected
        path = self.path(artifact)
        actual = self.digests.known(path) if path else None
        return actual if expected in (None, actual) else None

    def fetch(self, artifact: Artifact, job: Job, advance: Advance) -> tuple[Path, str]:
        """The verified file and its digest."""
        path, digest = self._fetch(artifact, job, advance)
        if unverified := self.unverified(artifact, digest):
            actual = file_hashes(path, unverified)
            for stated in unverified:
                algorithm, _, expected = stated.partition(":")
                if actual[algorithm] != expected:
                    place = local_path(artifact.url) or artifact.url
                    raise _mismatch(place, algorithm, actual[algorithm], expected)
                self.digests.remember(stated, digest, "")
        return path, digest

    def drop(self, artifact: Artifact, job: Job) -> None:
        """Delete a download, unless another job uses it. One with no stated hash stays, to vouch for its URL."""
        if not artifact.sha256 or not (path := self._stored(artifact.sha256, artifact)).exists():
            return
        key = f"file-{artifact.sha256.lower()}"
        lock = lease(job.lock_path(key))
        if take(lock):
            try:
                with suppress(OSError):
                    if not job.is_pinned_by_another(key):
                        path.unlink()
                        path.parent.rmdir()
            finally:
                lock.release()

    def verified_digest(self, artifact: Artifact) -> str | None:
        """`known_digest`, if the file with that digest has been seen to have the artifact's other hashes too."""
        digest = self.known_digest(artifact)
        return None if digest is None or self.unverified(artifact, digest) else digest

    def unverified(self, artifact: Artifact, digest: str) -> list[str]:
        others = (stated for stated in artifact.hashes if stated != f"sha256:{digest}")
        return [stated for stated in others if self.digests.recall(stated) != (digest, "")]

    def _fetch(self, artifact: Artifact, job: Job, advance: Advance) -> tuple[Path, str]:
        if path := local_path(artifact.url):
            return path, self._verify_local(path, artifact, advance)
        key = f"file-{self.known_digest(artifact) or key_of(artifact.url)}"
        job.pin(key)
        with holding(job.lock_path(key), lambda: advance(0)):
            digest = self.known_digest(artifact) or self._unchanged_digest(artifact.url)
            if digest and self._is_intact(digest, artifact, job):
                advance(artifact.size or 0)
            elif digest and (copy := self._intact_site_copy(artifact, digest)):
                advance(artifact.size or 0)
                return copy, digest
            else:
                digest = self._download(artifact, make_folder(self._cache / "partial") / key, job, advance)
        return self._stored(digest, artifact), digest

    def _stored(self, digest: str, artifact: Artifact) -> Path:
        return self._cache / "files" / digest.lower() / artifact.filename

    def _site_copies(self, artifact: Artifact) -> Iterator[Path]:
        """Only a hash that the index or the lock states can vouch for a file in somebody else's cache."""
        for cache in self._site_caches if artifact.sha256 else ():
            path = cache.absolute() / "files" / str(artifact.sha256).lower() / artifact.filename
            if os.path.isfile(path) and os.access(path, os.R_OK):
                yield path

    def _intact_site_copy(self, artifact: Artifact, digest: str) -> Path | None:
        for path in self._site_copies(artifact):
            if self.digests.of_file(path) == digest:
                return path
            self._reporter.warn(f"{path} in the site's cache does not have the right hash, and is not used")
        return None

    def _verify_local(self, path: Path, artifact: Artifact, advance: Advance) -> str:
        try:
            digest = self.digests.of_file(path)
        except (FileNotFoundError, IsADirectoryError):
            raise Fault(f"{path} is missing") from None
        except PermissionError as error:
            raise Fault(f"cannot use {error.filename}: {error.strerror}") from error
        if artifact.sha256 and digest != artifact.sha256.lower():
            raise _mismatch(path, "sha256", digest, artifact.sha256)
        advance(artifact.size or 0)
        return digest

    def _is_intact(self, digest: str, artifact: Artifact, job: Job) -> bool:
        job.pin(f"file-{digest}")
        path = self._stored(digest, artifact)
        return os.access(path, os.R_OK) and self.digests.of_file(path) == digest

    def _unchanged_digest(self, url: str) -> str | None:
        """For a URL that comes with no hash: the digest of the last download, if the server has nothing newer."""
        digest, validator = self.digests.recall(url) or (None, None)
        if self._network.offline:
            return digest
        if not validator:
            return None
        from gpuresolve.fetch.http.download import validator_of

        with self._network.open(url, headers={"Accept-Encoding": "identity"}) as response:
            return digest if response.ok and validator_of(response) == validator else None

    def _download(self, artifact: Artifact, partial: Path, job: Job, advance: Advance) -> str:
        from gpuresolve.fetch.http.download import Download

        expected = self.known_digest(artifact)
        # Without a hash, nothing could show that an earlier run's bytes belong to the same file.
        if not expected or not os.access(partial, os.R_OK | os.W_OK):
            partial.unlink(missing_ok=True)
        with partial.open("a+b") as stream:
            resumed = stream.tell() > 0
            download = Download(self._network, artifact.url, stream, artifact.size, advance, has_hash=bool(expected))
            digest = download.finish()
            if resumed and digest != expected:
                download.restart()
                digest = download.finish()
        if expected and digest != expected:
            partial.unlink()
            raise _mismatch(artifact.url, "sha256", digest, expected)
        job.pin(f"file-{digest}")
        path = self._stored(digest, artifact)
        make_folder(path.parent)
        partial.replace(path)
        self.digests.vouch(path, digest)
        if not expected:
            self.digests.remember(artifact.url, digest, download.validator or "")
        return digest


def _mismatch(place: object, algorithm: str, digest: str, expected: str) -> Fault:
    difference = f"its {title_of(algorithm)} hash is {digest}, and should be {expected:.128}"
    return Fault(f"{place} is damaged or was replaced: {difference}")
