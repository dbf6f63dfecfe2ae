"""Finds AMD's device code in files, and works out which GPUs a set of files serves."""

from collections.abc import Mapping, Sequence

from gpuresolve.binary import amd
from gpuresolve.binary.elf import ElfFile
from gpuresolve.binary.region import Region
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.vendors import Fields, Scanner, Sections, without_strays
from gpuresolve.rules.hardware import GFX_GENERIC
from gpuresolve.rules.loader import Rules


class RocmScanner(Scanner):
    fields = ("gfx",)
    magics = (amd.BUNDLE_MAGIC, amd.COMPRESSED_MAGIC, amd.KPACK_MAGIC)
    suffixes = (".hsaco", ".kpack")
    elf_machine = 224
    torch_libraries = ("libc10_hip.so", "c10_hip.dll")
    link_pattern = r"lib(amdhip64|c10_hip|hsa-runtime64)\b|amdhip64|c10_hip\.dll"
    # bitsandbytes writes ROCm 7.14 as `rocm714`.
    file_label_pattern = r"rocm([5-9]|1\d)(\d{0,2})"

    def read_library(self, sections: Sections) -> Fields:
        kpack = tuple(path for marker in sections((amd.KPACK_SECTION,)) for path in amd.kpack_search_paths(marker))
        return {"gfx": amd.read_bundles(sections(amd.SECTIONS)), "kpack": kpack}

    def read_file(self, file: Region) -> Fields:
        is_kpack = file.peek(0, len(amd.KPACK_MAGIC)) == amd.KPACK_MAGIC
        return {"gfx": amd.read_kpack(file) if is_kpack else amd.read_bundles([file])}

    def read_code_object(self, file: ElfFile) -> Fields:
        return {"gfx": amd.read_code_object(file)}

    def has_code(self, report: FileReport) -> bool:
        return bool(report.gfx or report.kpack)

    def coverage(self, files: Sequence[FileReport], rules: Rules) -> Mapping[str, set[str]]:
        held = [without_strays(file.gfx) if file.kind == "library" else set(file.gfx) for file in files if file.gfx]
        served = [{member for code in codes for member in _members(code, rules)} for codes in held]
        every = {code for codes in held for code in codes}
        return {"gfx": {code for code in every if all(_members(code, rules) <= gpus for gpus in served)} or every}

    def sort_key(self, arch: str) -> tuple[int, str]:
        return amd.target_order(arch)


VENDOR = RocmScanner()


def _members(target_id: str, rules: Rules) -> set[str]:
    processor = target_id.partition(":")[0]
    generic = rules[GFX_GENERIC].get(processor)
    return {f"gfx{member}" for member in generic.members} if generic else {processor}
