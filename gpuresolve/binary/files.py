"""Recognises one file by its first bytes, and reports on it."""

from gpuresolve.binary import elf, pe
from gpuresolve.binary.region import Region
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.torch_symbols import read_symbols
from gpuresolve.binary.vendors import Fields, Sections, scanners

#: How each kind of file that can hold GPU code begins.
MAGICS = (elf.MAGIC, *pe.MAGICS, *(magic for scanner in scanners().values() for magic in scanner.magics))
MAGIC_LENGTH = max(map(len, MAGICS))


def report_on(file: Region, path: str, *, opened: bool) -> FileReport | None:
    """None for a file of any other kind. `opened` asks for the libraries opened by name, which costs a search."""
    head = file.peek(0, MAGIC_LENGTH)
    if head.startswith(elf.MAGIC):
        return _elf(elf.ElfFile(file), path, opened)
    if head.startswith(pe.MAGICS):
        dll = pe.PeFile(file)
        code, needed, delayed = _device_code(dll.sections_named), dll.imports(), dll.delay_imports()
        return FileReport(path, **code, needed=needed, opened=delayed, is_module=dll.is_python_module())
    for scanner in scanners().values():
        if head.startswith(scanner.magics):
            return FileReport(path, "device", **scanner.read_file(file))
    return None


def _elf(file: elf.ElfFile, path: str, opened: bool) -> FileReport:
    for scanner in scanners().values():
        if file.machine_number == scanner.elf_machine:
            return FileReport(path, "device", **scanner.read_code_object(file))
    links, sections = file.describe(), file.sections
    return FileReport(
        path,
        **_device_code(lambda names: [sections[name] for name in names if name in sections]),
        soname=links.soname,
        needed=links.needed,
        opened=file.opened_by_name() if opened else (),
        glibc=links.glibc,
        glibcxx=links.glibcxx,
        **read_symbols(file),
    )


def _device_code(sections: Sections) -> Fields:
    reports = (scanner.read_library(sections) for scanner in scanners().values())
    return {field: value for fields in reports for field, value in fields.items() if value}
