"""A project's files, by version. A page can list thousands, of which a solve usually looks at one release's."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from gpuresolve.fetch.pypi.remote_file import RemoteFile

#: Gives the files of one version. It decodes them only when it is called.
FileReader = Callable[[], Sequence[RemoteFile]]


class Listing:
    def __init__(self, groups: Iterable[tuple[str, FileReader]] = ()) -> None:
        #: Each version as the files' names spell it, with its files. A version may come more than once.
        self.groups = list(groups)

    @classmethod
    def of(cls, files: Iterable[RemoteFile]) -> "Listing":
        by_version: dict[str, list[RemoteFile]] = {}
        for file in files:
            by_version.setdefault(file.version, []).append(file)
        return cls((version, group.copy) for version, group in by_version.items())

    @classmethod
    def decoded(cls, lines: Sequence[memoryview]) -> "Listing":
        return cls(zip(json.loads(bytes(lines[0])), (partial(_decoded, line) for line in lines[1:]), strict=True))

    def encoded(self) -> list[str]:
        """One line of JSON with the versions, then one with the files of each."""
        values = [[version for version, _ in self.groups], *(read() for _, read in self.groups)]
        return [json.dumps(value, separators=(",", ":")) for value in values]

    def mapped(self, change: Callable[[Sequence[RemoteFile]], Sequence[RemoteFile]]) -> "Listing":
        return Listing((version, partial(_changed, read, change)) for version, read in self.groups)

    def __add__(self, other: "Listing") -> "Listing":
        return Listing(self.groups + other.groups)

    def __iter__(self) -> Iterator[RemoteFile]:
        return (file for _, read in self.groups for file in read())

    def __bool__(self) -> bool:
        return bool(self.groups)


def _decoded(line: memoryview) -> list[RemoteFile]:
    return [RemoteFile(*row) for row in json.loads(bytes(line))]


def _changed(read: FileReader, change: Callable[[Sequence[RemoteFile]], Sequence[RemoteFile]]) -> Sequence[RemoteFile]:
    return change(read())
