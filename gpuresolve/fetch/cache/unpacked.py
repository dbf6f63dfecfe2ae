"""An unpacked wheel: `wheels/<sha256>/<scheme>/...`, and a manifest that says what each file should be."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.files import write_atomically

FORMAT = 1
MANIFEST = "manifest.json"
#: A file's type, and whether its owner may read and run it. Windows makes the last up from the name.
_MODE_BITS = 0o170400 if os.name == "nt" else 0o170500


class File(NamedTuple):
    path: str
    #: In RECORD's spelling.
    digest: str
    size: int
    crc: int
    mode: int
    mtime_ns: int


@dataclass(frozen=True)
class Unpacked:
    folder: Path
    #: The dist-info's name, and the scheme that holds it.
    info: str
    root: str
    #: By scheme.
    files: dict[str, list[File]]
    #: Name, module, attribute and section of each entry point that gets a script.
    scripts: list[tuple[str, str, str, str]]

    @property
    def sha256(self) -> str:
        return self.folder.name

    @property
    def size(self) -> int:
        return sum(file.size for files in self.files.values() for file in files)

    @classmethod
    def load(cls, folder: Path) -> "Unpacked | None":
        """Read a cache entry. None if it is missing, damaged or of another format; it is then unpacked again."""
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
            if data["format"] != FORMAT:
                return None
            files = {scheme: list(map(File._make, rows)) for scheme, rows in data["files"].items()}
            return cls(folder, data["info"], data["root"], files, list(map(tuple, data["scripts"])))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def save(self) -> None:
        data = {"format": FORMAT, "info": self.info, "root": self.root, "files": self.files, "scripts": self.scripts}
        write_atomically(self.folder / MANIFEST, json.dumps(data, separators=(",", ":")))

    def damaged_file(self, *, read_all: bool = False) -> str | None:
        """A file that is not as it was unpacked. Environments share these files, so an edit in one shows here.

        A file whose size, mode and time are unchanged is read only with `read_all`.
        """
        retimed = False
        for scheme, files in self.files.items():
            start = f"{self.folder}/{scheme}/"
            for number, file in enumerate(files):
                try:
                    status = os.lstat(start + file.path)
                    if status.st_size != file.size or (status.st_mode ^ file.mode) & _MODE_BITS:
                        return file.path
                    # Copying a cache, as CI and image layers do, changes times and nothing else.
                    is_retimed = status.st_mtime_ns != file.mtime_ns
                    if (is_retimed or read_all) and crc_of(start + file.path) != file.crc:
                        return file.path
                    if is_retimed:
                        files[number], retimed = file._replace(mtime_ns=status.st_mtime_ns), True
                except OSError:
                    return file.path
        if retimed:
            self.save()
        return None


def crc_of(path: str) -> int:
    from isal.isal_zlib import crc32

    crc = 0
    with open(path, "rb", buffering=0) as stream:
        while piece := stream.read(1 << 20):
            crc = crc32(piece, crc)
    return crc
