"""Finds NVIDIA's machine code and PTX in files, and works out which GPUs a set of files serves."""

from collections.abc import Callable, Mapping, Sequence

from gpuresolve.binary import nvidia
from gpuresolve.binary.elf import ElfFile
from gpuresolve.binary.region import Region
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.vendors import Fields, Scanner, Sections, without_strays
from gpuresolve.compat.vendors.cuda import has_code_for, has_sass, ptx_compiles, sass_runs, split_sm
from gpuresolve.model.build import Build
from gpuresolve.rules.hardware import SM
from gpuresolve.rules.loader import Rules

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
        parts = [_covered_by(file) for file in files if file.sass or file.ptx]
        # A file of nothing but `a` and `f` code is a fast path for those GPUs, beside the general ones.
        parts = [part for part in parts if any(code.isdigit() for code in part.sass + part.ptx)] or parts
        sass, ptx = _common_sm(parts, rules)
        return {"sass": sass, "ptx": ptx}

    def sort_key(self, arch: str) -> tuple[int, str]:
        return split_sm(arch)


VENDOR = CudaScanner()


def known_sm(platform: str, rules: Rules) -> list[int]:
    """Tegra GPUs come only with an Arm processor."""
    return sorted(int(sm) for sm, rule in rules[SM].items() if not rule.tegra or platform == "linux-aarch64")


def served_sm(build: Build, rules: Rules) -> set[int]:
    """The known GPUs, Tegra aside, that a build has machine code or PTX for."""
    return {sm for sm in known_sm("", rules) if has_code_for(build, sm, rules)}


def _covered_by(file: FileReport) -> Build:
    sass, ptx = without_strays(file.kernels(file.sass)), file.kernels(file.ptx)
    usual = sorted(file.sass[code] for code in sass)[(len(sass) - 1) // 2] if sass else max(ptx.values(), default=0)
    # The link step adds a cubin for each target, and no PTX.
    return Build(sass=tuple(sass), ptx=tuple(code for code, count in ptx.items() if count + 1 >= usual * PTX_SHARE))


def _common_sm(parts: Sequence[Build], rules: Rules) -> tuple[set[str], set[str]]:
    """The machine code and PTX of any part that reach only GPUs which every part serves."""
    all_sass, all_ptx = {c for part in parts for c in part.sass}, {c for part in parts for c in part.ptx}
    devices = {*known_sm("", rules), FUTURE_SM}

    def everywhere(code: str, has: Callable[[Build, int, Rules], bool], *, is_ptx: bool = False) -> bool:
        gpus = devices | {split_sm(code)[0]}
        reached = (sm for sm in gpus if (ptx_compiles(code, sm) if is_ptx else sass_runs(code, sm, None, rules)))
        return all(has(part, sm, rules) for sm in reached for part in parts)

    ptx = {code for code in all_ptx if everywhere(code, has_code_for, is_ptx=True)}
    sass = {code for code in all_sass if everywhere(code, has_sass)}
    # Where one file has machine code and another only PTX, the GPU is served, though no single code says so.
    kept = Build(sass=tuple(sass), ptx=tuple(ptx))
    sass |= {
        code for code in all_sass if not has_code_for(kept, split_sm(code)[0], rules) and everywhere(code, has_code_for)
    }
    return (sass, ptx) if sass or ptx else (all_sass, all_ptx)
