"""Recognises one file by its first bytes, and reports on it."""

from gpuresolve.binary import amd, elf, nvidia, pe
from gpuresolve.binary.region import Region
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.torch_symbols import read_symbols

#: How each kind of file that can hold GPU code begins.
MAGICS = (elf.MAGIC, *pe.MAGICS, nvidia.MAGIC, amd.BUNDLE_MAGIC, amd.COMPRESSED_MAGIC, amd.KPACK_MAGIC)
MAGIC_LENGTH = max(map(len, MAGICS))


def report_on(file: Region, path: str, *, opened: bool) -> FileReport | None:
    """None for a file of any other kind. `opened` asks for the libraries opened by name, which costs a search."""
    head = file.peek(0, MAGIC_LENGTH)
    if head.startswith(elf.MAGIC):
        return _elf(elf.ElfFile(file), path, opened)
    if head.startswith(pe.MAGICS):
        return _pe(pe.PeFile(file), path)
    if head.startswith(nvidia.MAGIC):
        return FileReport(path, "device", **vars(nvidia.read_fatbins([file])))
    if head.startswith((amd.BUNDLE_MAGIC, amd.COMPRESSED_MAGIC)):
        return FileReport(path, "device", gfx=amd.read_bundles([file]))
    if head.startswith(amd.KPACK_MAGIC):
        return FileReport(path, "device", gfx=amd.read_kpack(file))
    return None


def _elf(file: elf.ElfFile, path: str, opened: bool) -> FileReport:
    if file.machine == "cuda":
        return FileReport(path, "device", **vars(nvidia.read_cubin(file)))
    if file.machine == "amdgpu":
        return FileReport(path, "device", gfx=amd.read_code_object(file))
    links, sections = file.describe(), file.sections()
    return FileReport(
        path,
        **vars(_nvidia_code(sections)),
        gfx=amd.read_bundles(_of(sections, amd.SECTIONS)),
        kpack=amd.kpack_search_paths(sections[amd.KPACK_SECTION]) if amd.KPACK_SECTION in sections else (),
        soname=links.soname,
        needed=links.needed,
        opened=file.opened_by_name() if opened else (),
        glibc=links.glibc,
        glibcxx=links.glibcxx,
        **vars(read_symbols(file)),
    )


def _nvidia_code(sections: dict[str, Region]) -> nvidia.Code:
    return nvidia.read_fatbins(_of(sections, nvidia.SECTIONS))


def _of(sections: dict[str, Region], names: tuple[str, ...]) -> list[Region]:
    return [sections[name] for name in names if name in sections]


def _pe(file: pe.PeFile, path: str) -> FileReport:
    return FileReport(
        path,
        **vars(nvidia.read_fatbins(file.sections_named(nvidia.SECTIONS))),
        gfx=amd.read_bundles(file.sections_named(amd.SECTIONS)),
        needed=file.imports(),
        opened=file.delay_imports(),
        is_module=file.is_python_module(),
    )
