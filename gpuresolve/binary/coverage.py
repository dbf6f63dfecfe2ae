"""From image counts to the targets that a package really supports. docs/scanning.md gives the rule with examples."""

import posixpath
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuresolve.binary.amd import target_order
from gpuresolve.binary.report import FileReport
from gpuresolve.compat.vendors.cuda import ptx_compiles, sass_runs, split_sm
from gpuresolve.model.build import Build
from gpuresolve.rules.hardware import GFX_GENERIC, SM
from gpuresolve.rules.loader import Rules

#: A target with less than this share of the file's median count is a leftover, unless it has `PLENTY` of images.
#: Libraries add thousands of tuned kernels for new GPUs, and that does not make the older ones unsupported.
STRAY_SHARE, PLENTY = 0.1, 20
#: PTX is a fallback for all of a file's kernels or for none, so it is held to more.
PTX_SHARE = 0.75
#: Stands for the GPUs yet to come, which only plain PTX reaches.
FUTURE_SM = 99990


@dataclass(frozen=True)
class _Part:
    """The targets that one file covers."""

    sass: frozenset[str]
    ptx: frozenset[str]

    def native(self, sm: int, rules: Rules) -> bool:
        return any(sass_runs(code, sm, None, rules) for code in self.sass)

    def serves(self, sm: int, rules: Rules) -> bool:
        return self.native(sm, rules) or any(ptx_compiles(code, sm) for code in self.ptx)


def coverage(reports: Iterable[FileReport], rules: Rules) -> Build:
    """The targets that every file serves. Files with nothing in common are alternatives, and then each counts."""
    files = _merged([report for report in reports if report.has_device_code])
    parts = [_part(file) for file in files if file.sass or file.ptx]
    # A file of nothing but `a` and `f` code is a fast path for those GPUs, beside the general ones.
    parts = [part for part in parts if any(code.isdigit() for code in part.sass | part.ptx)] or parts
    sass, ptx = _common_sm(parts, rules)
    amd = [set(file.gfx) if file.kind != "library" else _full(file.gfx) for file in files if file.gfx]
    gfx = _common(amd, lambda code, file: _members(code, rules) <= {m for c in file for m in _members(c, rules)})
    return Build(sass=sorted_sm(sass), ptx=sorted_sm(ptx), gfx=tuple(sorted(gfx, key=target_order)))


def known_sm(platform: str, rules: Rules) -> list[int]:
    """Tegra GPUs come only with an Arm processor."""
    return sorted(int(sm) for sm, rule in rules[SM].items() if not rule.tegra or platform == "linux-aarch64")


def served_sm(build: Build, rules: Rules) -> set[int]:
    """The known GPUs, Tegra aside, that a build has machine code or PTX for."""
    part = _Part(frozenset(build.sass), frozenset(build.ptx))
    return {sm for sm in known_sm("", rules) if part.serves(sm, rules)}


def sorted_sm(codes: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(codes), key=split_sm))


def _merged(reports: Sequence[FileReport]) -> list[FileReport]:
    """A file of device code alone is for one GPU, so those of one folder count together."""
    folders: dict[str, list[FileReport]] = {}
    for report in reports:
        if report.kind == "device":
            folders.setdefault(posixpath.dirname(report.path), []).append(report)

    def total(files: list[FileReport], field: str) -> dict[str, int]:
        return sum((Counter(getattr(file, field)) for file in files), Counter[str]())

    return [report for report in reports if report.kind != "device"] + [
        FileReport(folder, "device", total(files, "sass"), total(files, "ptx"), total(files, "gfx"))
        for folder, files in folders.items()
    ]


def _full(counts: Mapping[str, int]) -> set[str]:
    least = min(statistics.median_high(counts.values()) * STRAY_SHARE, PLENTY) if counts else 0
    return {target for target, count in counts.items() if count >= least}


def _part(file: FileReport) -> _Part:
    sass, ptx = _full(file.kernels(file.sass)), file.kernels(file.ptx)
    usual = statistics.median_low(file.sass[code] for code in sass) if sass else max(ptx.values(), default=0)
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


def _common(files: Sequence[set[str]], served: Callable[[str, set[str]], bool]) -> set[str]:
    codes = {code for file in files for code in file}
    return {code for code in codes if all(served(code, file) for file in files)} or codes


def _members(target_id: str, rules: Rules) -> set[str]:
    processor = target_id.partition(":")[0]
    generic = rules[GFX_GENERIC].get(processor)
    return {f"gfx{member}" for member in generic.members} if generic else {processor}
