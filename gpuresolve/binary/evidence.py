"""Gathers what a package's files say about it: first its own description, then, if need be, its binaries."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpuresolve.binary import amd
from gpuresolve.binary.coverage import build_with
from gpuresolve.binary.packages import Member, may_be_binary, report_on_members
from gpuresolve.binary.region import Malformed
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.vendors import scanners
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.rules.index import GFX_CODE, SM_CODE
from gpuresolve.rules.measure import Clue, MeasureRule, matches
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput

#: The most that a shallow probe unpacks in one go: enough for torchvision's kernels, and no real library's.
SMALL = 12 << 20
_OVERLAP = 512
#: How an architecture is written in each field of a build that a clue can give.
_ARCH_FORMS = {"sass": SM_CODE, "ptx": SM_CODE, "gfx": GFX_CODE, "archs": re.compile(r"\w+", re.ASCII)}


@dataclass(frozen=True)
class Evidence:
    """What was read from a package: its version files, and perhaps its binaries."""

    #: What the package says of itself.
    declared: Build = dataclasses.field(default_factory=Build)
    reports: tuple[FileReport, ...] = ()
    #: Whether the binaries that matter were read.
    scanned: bool = False

    @property
    def declares_coverage(self) -> bool:
        declared = self.declared
        return declared.runtime in (CPU, Runtime("xpu")) or declared.limits_gpus


def _read_in_place(members: Sequence[Member]) -> Sequence[FileReport]:
    return report_on_members(members, opened=False)


def collect_evidence(
    members: Sequence[Member],
    method: MeasureRule,
    *,
    deep: bool,
    read: Callable[[Sequence[Member]], Sequence[FileReport]] = _read_in_place,
) -> Evidence:
    """For a wheel or an installed one, where any file can be read at any time."""
    readable = (member for member in members if method.has_clue(member.path) and (deep or member.size <= SMALL))
    evidence = Evidence(_declared_build([hit for member in readable for hit in _hits(member, method)], method))
    if evidence.declares_coverage:
        return evidence
    decisive = [member for member in members if method.decisive(member.path)]
    by_name = [member for member in decisive or members if amd.is_tensile(member.path.rpartition("/")[2])]
    binaries = [member for member in decisive or members if may_be_binary(member.path)]
    scanned = deep or (bool(decisive) and sum(member.size for member in binaries) <= SMALL)
    return Evidence(evidence.declared, require_readable(read(by_name + binaries * scanned)), scanned)


def collect_evidence_in_one_pass(members: Iterable[Member], method: MeasureRule) -> Evidence:
    """For a conda package, whose files go by only once."""
    hits: list[tuple[Clue, str]] = []

    def others() -> Iterator[Member]:
        for member in members:
            if method.has_clue(member.path):
                hits.extend(_hits(member, method))
            else:
                yield member

    reports = require_readable(report_on_members(others(), opened=False))
    return Evidence(_declared_build(hits, method), reports, scanned=True)


def require_readable(reports: Sequence[FileReport]) -> tuple[FileReport, ...]:
    """A file that could not be read might be the one that lacks a target."""
    for report in reports:
        if report.error:
            raise Malformed(report.error)
    return tuple(reports)


def _hits(member: Member, method: MeasureRule) -> Iterator[tuple[Clue, str]]:
    clues = [clue for clue in method.clues if matches(member.path, clue.member)]
    window = b""
    for chunk in member.chunks():
        window = window[-_OVERLAP:] + chunk
        for clue in clues:
            for match in re.finditer(clue.pattern.encode(), window, re.MULTILINE):
                yield clue, match.expand(clue.value.encode()).decode(errors="replace")


def _declared_build(hits: Sequence[tuple[Clue, str]], method: MeasureRule) -> Build:
    ordered = sorted(hits, key=lambda hit: method.clues.index(hit[0]))

    def values(field: str, form: re.Pattern[str]) -> list[str]:
        return [text for clue, text in ordered if clue.gives == field and form.fullmatch(text)]

    named = (_runtime(clue, text) for clue, text in ordered if clue.gives in ("label", "runtime"))
    compilers = {compiler for clue, text in ordered if clue.gives == "compilers" and (compiler := _runtime(clue, text))}
    runtime = next(filter(None, named), Runtime("cuda") if compilers else None)
    fields = tuple(_ARCH_FORMS)
    if runtime and runtime.kind != "cuda":
        compilers, fields = set(), scanners()[runtime.kind].fields if runtime.is_gpu else ()
    build = build_with({field: values(field, _ARCH_FORMS[field]) for field in fields})
    return dataclasses.replace(
        build, runtime=runtime, compilers=tuple(sorted(compilers, key=lambda compiler: compiler.release))
    )


def _runtime(clue: Clue, text: str) -> Runtime | None:
    try:
        return Runtime.from_label(text) if clue.gives == "label" else Runtime.parse(text)
    except ValueError as error:
        raise BadInput(f"the clue in {clue.member} gives no runtime: {error}") from error
