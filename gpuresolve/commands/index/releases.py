"""Sorts a project's files into the units that get a record."""

import re
from collections.abc import Iterable, Iterator

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from gpuresolve.fetch.pypi.remote_file import RemoteFile
from gpuresolve.model.platform import glibc_of_tag
from gpuresolve.rules.index import ANY_PLATFORM, DIGEST_LENGTH
from gpuresolve.rules.tags import cpu_name
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.hashes import sha256_of
from gpuresolve.util.urls import local_path

_TAG = re.compile(r"(?:(?:many)?(linux)(?:\d+|_\d+_\d+)?|(win)|(macos)x_\d+_\d+)_(\w+)")


@dataclass(frozen=True)
class Release:
    """The wheels of one version for one platform. Those for different Pythons hold the same GPU code."""

    version: Version
    platform: str
    files: tuple[RemoteFile, ...]

    @property
    def sample(self) -> RemoteFile:
        """The wheel to scan: the largest, since that is never a stub which downloads the real one."""
        return max(self.files, key=lambda file: (file.size or 0, file.filename))

    @property
    def is_local(self) -> bool:
        return local_path(self.sample.url) is not None

    @property
    def digests(self) -> dict[str, int]:
        return {file.sha256[:DIGEST_LENGTH].lower(): file.size or 0 for file in self.files if file.sha256}

    @property
    def tagged_glibc(self) -> Version | None:
        tags = [tag for file in self.files for tag in file.filename.removesuffix(".whl").split("-")[-1].split(".")]
        return min(filter(None, map(glibc_of_tag, tags)), default=None)


def releases_by_platform(files: Iterable[RemoteFile]) -> dict[str, list[Release]]:
    """Oldest first. A site's own wheels may each be built differently, so every file on disk stands alone."""
    groups: dict[tuple[Version, str, str], list[RemoteFile]] = {}
    for file in files:
        for version, platform in dict.fromkeys(_keys(file.filename)):
            path = local_path(file.url)
            if path and not file.sha256:
                file = file._replace(sha256=sha256_of(path))
            groups.setdefault((version, platform, file.url if path else ""), []).append(file)
    by_platform: dict[str, list[Release]] = {}
    for (version, platform, _), group in sorted(groups.items()):
        by_platform.setdefault(platform, []).append(Release(version, platform, _of_main_build(group)))
    return by_platform


def _of_main_build(files: list[RemoteFile]) -> tuple[RemoteFile, ...]:
    """A much smaller wheel is another build, as XGBoost's for an old glibc is its CPU one. It gets no record."""
    largest = max(file.size or 0 for file in files)
    return tuple(file for file in files if not file.size or file.size * 2 >= largest)


def _keys(filename: str) -> Iterator[tuple[Version, str]]:
    try:
        _, version, _, tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return
    for tag in tags:
        if tag.platform == "any":
            yield version, ANY_PLATFORM
        elif match := _TAG.fullmatch(tag.platform):
            system = "windows" if match[2] else match[1] or match[3]
            for machine in ("x86_64", "arm64") if match[4] == "universal2" else (match[4],):
                yield version, f"{system}-{cpu_name(machine, system)}"
