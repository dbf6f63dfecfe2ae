"""Finds NVIDIA's machine code and PTX in files, and works out which GPUs a set of files serves."""

from collections.abc import Callable, Mapping, Sequence

from gpuresolve.binary import nvidia
from gpuresolve.binary.elf import ElfFile
from gpuresolve.binary.region import Region
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.vendors import Fields, Scanner, Sections, without_strays
from gpuresolve.compat.vendors.cuda import ptx_compiles, sass_runs, split_sm
from gpuresolve.model.build import Build
from gpuresolve.rules.hardware import SM
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass

#: PTX is a fallback for all of a file's kernels or for none, so it needs this share of the usual count of images.
PTX_SHARE = 0.75
#: Stands for the GPUs yet to come, which only plain PTX reaches.
FUTURE_SM = 99990


class CudaScanner(Scanner):
    fields = ("sass", "ptx")
    magics = (nvidia.MAGIC,)
    suffixes = (".cubin", ".fatbin")
    elf_machine = 190
    torch_libraries = ("libc10_cuda.so", "c10_cuda.dll")
    link_pattern = r"lib(cuda|c10_cuda|cublas|nvrtc)\b|(nvcuda|c10_cuda)\.dll|(cublas|nvrtc)64_"
    file_label_pattern = r"(?:cuda|cu)(1\d|9)(\d?)"

    def read_library(self, sections: Sections) -> Fields:
        return nvidia.read_fatbins(sections(nvidia.SECTIONS))

    def read_file(self, file: Region) -> Fields:
        return nvidia.read_fatbins([file])

    def read_code_object(self, file: ElfFile) -> Fields:
        return nvidia.read_cubin(file)

    def has_code(self, report: FileReport) -> bool:
        return bool(report.kernels(report.sass) or report.kernels(report.ptx))

    def coverage(self, files: Sequence[FileReport], rules: Rules) -> Mapping[str, set[str]]:
        parts = [_part(file) for file in files if file.sass or file.ptx]
        # A file of nothing but `a` and `f` code is a fast path for those GPUs, beside the general ones.
        parts = [part for part in parts if any(code.isdigit() for code in part.sass | part.ptx)] or parts
        sass, ptx = _common_sm(parts, rules)
        return {"sass": sass, "ptx": ptx}

    def sort_key(self, arch: str) -> tuple[int, str]:
        return split_sm(arch)


VENDOR = CudaScanner()


@dataclass(frozen=True)
class _Part:
    """The targets that one file covers."""

    sass: frozenset[str]
    ptx: frozenset[str]

    def native(self, sm: int, rules: Rules) -> bool:
        return any(sass_runs(code, sm, None, rules) for code in self.sass)

    def serves(self, sm: int, rules: Rules) -> bool:
        return self.native(sm, rules) or any(ptx_compiles(code, sm) for code in self.ptx)


def known_sm(platform: str, rules: Rules) -> list[int]:
    """Tegra GPUs come only with an Arm processor."""
    return sorted(int(sm) for sm, rule in rules[SM].items() if not rule.tegra or platform == "linux-aarch64")


def served_sm(build: Build, rules: Rules) -> set[int]:
    """The known GPUs, Tegra aside, that a build has machine code or PTX for."""
    part = _Part(frozenset(build.sass), frozenset(build.ptx))
    return {sm for sm in known_sm("", rules) if part.serves(sm, rules)}


def _part(file: FileReport) -> _Part:
    sass, ptx = without_strays(file.kernels(file.sass)), file.kernels(file.ptx)
    usual = sorted(file.sass[code] for code in sass)[(len(sass) - 1) // 2] if sass else max(ptx.values(), default=0)
    # The link step adds a cubin for each target, and no PTX.
    return _Part(frozenset(sass), frozenset(code for code, count in ptx.items() if count + 1 >= usual * PTX_SHARE))


def _common_sm(parts: Sequence[_Part], rules: Rules) -> tuple[set[str], set[str]]:
    all_sass, all_ptx = {c for part in parts for c in part.sass}, {c for part in parts for c in part.ptx}
    devices = {*known_sm("", rules), FUTURE_SM}

    def everywhere(code: str, reaches: Callable[[int], bool], has: Callable[[_Part, int, Rules], bool]) -> bool:
        return all(has(part, sm, rules) for sm in devices | {split_sm(code)[0]} if reaches(sm) for part in parts)

    def machine_code(code: str, has: Callable[[_Part, int, Rules], bool]) -> bool:
        return everywhere(code, lambda sm: sass_runs(code, sm, None, rules), has)

    def compiled(code: str) -> bool:
        return everywhere(code, lambda sm: ptx_compiles(code, sm), _Part.serves)

    ptx = set(filter(compiled, all_ptx))
    sass = {code for code in all_sass if machine_code(code, _Part.native)}
    # Where one file has machine code and another only PTX, the GPU is served, though no single code says so.
    kept = _Part(frozenset(sass), frozenset(ptx))
    sass |= {
        code for code in all_sass if not kept.serves(split_sm(code)[0], rules) and machine_code(code, _Part.serves)
    }
    return (sass, ptx) if sass or ptx else (all_sass, all_ptx)
