"""Which of a release's files a platform can install. No I/O."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat import incompatibilities, unavailable
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.fetch.pypi.remote_file import RemoteFile, version_in
from gpuresolve.model.platform import glibc_of_tag, wheel_tags
from gpuresolve.model.pythons import allows_python
from gpuresolve.model.target import Target
from gpuresolve.util.lenient import lenient_specifiers


class WheelName(NamedTuple):
    build: tuple[int, str]
    tags: tuple[tuple[str, str, str], ...]
    #: A wheel variant's label (PEP 825); empty for a plain wheel.
    label: str


@functools.cache
def _split(tail: str) -> WheelName:
    fields = tail.split("-")
    build = re.fullmatch(r"(\d+)(.*)", fields.pop(0)) if len(fields) > 3 and fields[0][:1].isdigit() else None
    pythons, abis, platforms = (field.lower().split(".") for field in fields[:3])
    tags = tuple((python, abi, platform) for python in pythons for abi in abis for platform in platforms)
    return WheelName((int(build[1]), build[2]) if build else (-1, ""), tags, "-".join(fields[3:]))


def wheel_name(filename: str) -> WheelName:
    """packaging's parser refuses variant labels, and is too slow for the thousands of names on a page."""
    return _split(filename.removesuffix(".whl").split("-", 2)[2])


class FileChooser:
    def __init__(
        self, platform: Target, newest: datetime | None, newest_by_name: Mapping[str, datetime | None] | None = None
    ) -> None:
        self._platform, self._newest = platform, newest
        self._newest_by_name = {canonicalize_name(name): moment for name, moment in (newest_by_name or {}).items()}
        tags = [(tag.interpreter, tag.abi, tag.platform) for tag in wheel_tags(platform)]
        self._rank = {tag: rank for rank, tag in reversed(list(enumerate(tags)))}
        self._pythons = {tag[:2] for tag in tags}
        self._platforms = {tag[2] for tag in tags}

    def choose(self, files: Sequence[RemoteFile], hashes: Collection[str]) -> tuple[RemoteFile, Incompatibility | None]:
        """Return the best of some wheels or some sdists. If none is usable, return one with its incompatibility."""
        fitting = [file for file in files if not file.is_wheel or self._tag_rank(file) is not None]
        if not fitting:
            return files[0], self._mismatch(files)
        tests: list[tuple[Callable[[RemoteFile], bool], Incompatibility]] = [
            (self._old_enough, unavailable.TooRecent()),
            (lambda file: self.runs(file.requires_python), unavailable.WrongPython(self._platform.python_minor)),
            (lambda file: not hashes or not file.sha256 or file.sha256 in hashes, unavailable.UnlistedHash()),
        ]
        for passes, reason in tests:
            if not (passing := list(filter(passes, fitting))):
                return fitting[0], reason
            fitting = passing
        best = max(fitting, key=self._sort_key)
        return best, None if best.yanked is None else unavailable.Yanked(best.yanked)

    def runs(self, requires_python: str | None) -> bool:
        return not requires_python or _admits(requires_python, self._platform.python)

    def _sort_key(self, file: RemoteFile) -> tuple[object, ...]:
        if not file.is_wheel:
            return file.yanked is None, file.filename.endswith(".tar.gz")
        return file.yanked is None, -(self._tag_rank(file) or 0), wheel_name(file.filename).build

    def _tag_rank(self, file: RemoteFile) -> int | None:
        return min((self._rank[tag] for tag in wheel_name(file.filename).tags if tag in self._rank), default=None)

    def _old_enough(self, file: RemoteFile) -> bool:
        own = (moment for name, moment in self._newest_by_name.items() if version_in(file.filename, name))
        newest = next(own, self._newest)
        return not (newest and (uploaded := file.upload_time)) or uploaded <= newest

    def _mismatch(self, wheels: Sequence[RemoteFile]) -> Incompatibility:
        """Return the reason why none of these wheels has a supported tag."""
        target = self._platform
        tags = [tag for wheel in wheels for tag in wheel_name(wheel.filename).tags]
        own_python = [tag for tag in tags if tag[:2] in self._pythons]
        own_cpu = (platform for _, _, platform in own_python or tags if platform.endswith(f"_{target.cpu}"))
        glibcs = list(filter(None, map(glibc_of_tag, own_cpu)))
        if glibcs and target.musl:
            return incompatibilities.NeedsGlibc(target.musl)
        if glibcs and target.glibc and min(glibcs) > target.glibc:
            return incompatibilities.DeclaredGlibcTooOld(min(glibcs), target.glibc)
        if any(tag[2] in self._platforms for tag in tags):
            return unavailable.WrongPython(target.python_minor)
        return unavailable.WrongPlatform(f"macos+{target.macos}-{target.cpu}" if target.macos else target.platform)


@functools.cache
def _admits(requires_python: str, python: Version) -> bool:
    try:
        wanted = lenient_specifiers(requires_python)
    except InvalidSpecifier:
        return True
    return allows_python(wanted, python)
