"""Reads each GPU vendor's device code. A vendor's module here sets `VENDOR` to its `Scanner`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuresolve.binary.elf import ElfFile
from gpuresolve.binary.region import Region
from gpuresolve.binary.report import FileReport
from gpuresolve.model.vendors import load_vendors
from gpuresolve.rules.loader import Rules

#: Values for some of the fields of a `FileReport` or a `Build`, by name.
Fields = dict[str, Any]
#: Finds the sections of a library that have one of the given names.
Sections = Callable[[tuple[str, ...]], list[Region]]
#: A target with less than this share of the file's median count is a leftover, unless it has `_PLENTY` of images.
#: Libraries add thousands of tuned kernels for new GPUs, and that does not make the older ones unsupported.
_STRAY_SHARE, _PLENTY = 0.1, 20


class Scanner:
    """The defaults suit a vendor that reports `archs` and `toolkit`, and whose code runs on one architecture each."""

    #: The fields of `FileReport` and `Build` that hold its architectures.
    fields: tuple[str, ...] = ("archs",)
    #: How its files of device code begin, and how their names end.
    magics: tuple[bytes, ...] = ()
    suffixes: tuple[str, ...] = ()
    #: The ELF machine number of its code objects.
    elf_machine: int | None = None
    #: The names of torch's library for this vendor.
    torch_libraries: tuple[str, ...] = ()
    #: A regular expression for the start of a linked name that shows a library to use the runtime.
    link_pattern: str | None = None
    #: A regular expression for the runtime in the file names of a wheel that holds one library for each of several.
    #: Its groups are the numbers of the release.
    file_label_pattern: str | None = None

    def read_library(self, sections: Sections) -> Fields:
        """The device code that a host library or program holds."""
        raise NotImplementedError

    def read_file(self, file: Region) -> Fields:
        """The device code in a file that begins with one of `magics`."""
        raise NotImplementedError

    def read_code_object(self, file: ElfFile) -> Fields:
        """The device code in an ELF file for `elf_machine`."""
        raise NotImplementedError

    def has_code(self, report: FileReport) -> bool:
        """Whether a file holds this vendor's kernels, or says where they are."""
        return bool(report.archs and report.toolkit and scanners()[report.toolkit.kind] is self)

    def coverage(self, files: Sequence[FileReport], rules: Rules) -> Mapping[str, set[str]]:
        """For each of `fields`, the architectures that every file serves, or those of any file if there are none."""
        held = [set(file.archs) for file in files if file.archs] or [set()]
        return {"archs": set.intersection(*held) or set.union(*held)}

    def sort_key(self, arch: str) -> tuple[int, str]:
        return len(arch), arch


def scanners() -> dict[str, Scanner]:
    return load_vendors(__name__)


def kind_of(report: FileReport) -> str | None:
    """The `Runtime.kind` of a file's kernels. In a file with several vendors' kernels, the last in the table counts."""
    return next((kind for kind, scanner in reversed(scanners().items()) if scanner.has_code(report)), None)


def without_strays(counts: Mapping[str, int]) -> set[str]:
    """The targets that have about as many images as the others."""
    least = min(sorted(counts.values())[len(counts) // 2] * _STRAY_SHARE, _PLENTY) if counts else 0
    return {target for target, count in counts.items() if count >= least}
