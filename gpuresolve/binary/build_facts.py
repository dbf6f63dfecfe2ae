"""Works out the build of a library that has a rule, from its name and from the evidence in its files."""

import dataclasses
import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.binary.coverage import coverage
from gpuresolve.binary.evidence import Evidence
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.vendors import scanners
from gpuresolve.model.build import CPU, Build, Runtime, most_precise
from gpuresolve.rules.libraries import LIBRARIES, Library, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.measure import METHODS, PROJECTS, WHOLE, MeasureRule, Projects, method_of
from gpuresolve.rules.sonames import SONAMES, linked_major, without_runtime_suffix
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class Subject:
    """A package that is about to be scanned: the rules that apply to it, and what its name implies."""

    rules: Rules
    library: Library | None
    method: MeasureRule
    #: The runtime that its name and version give away.
    implied: Runtime | None = None
    platform: str = ""
    name: str = ""

    @classmethod
    def of_library(cls, key: str | None, rules: Rules) -> "Subject":
        return cls(rules, rules[LIBRARIES].get(key or ""), rules[METHODS].get(key or "", WHOLE))

    @classmethod
    def of_release(cls, name: str, version: Version, platform: str, rules: Rules) -> "Subject":
        name = canonicalize_name(name)
        key, library = library_of(name, rules) or (None, None)
        named = library.implied_runtime(name, version) if library else None
        implied = named or Runtime.from_label(version.local)
        return cls(rules, library, method_of(name, key, rules), implied, platform, name)

    @property
    def holds_kernels(self) -> bool:
        return not (self.library and self.library.role in ("binding", "compiler"))

    @property
    def project_list(self) -> Projects | None:
        return next((rule for rule in self.rules[PROJECTS].values() if self.name in rule.distributions), None)

    @property
    def has_library_rule(self) -> bool:
        """Whether a library's rule says how to find its build, which often spares reading any binary."""
        return bool(self.library and not self.library.is_neutral(self.name) and not self.project_list)

    @property
    def reads_links(self) -> bool:
        """The vendors' own libraries and the frameworks are large, and declare what they link."""
        method = self.method
        if method.read_links or not (self.library and self.has_library_rule):
            return True
        is_vendors = without_runtime_suffix(self.name) in {rule.distribution for rule in self.rules[SONAMES].values()}
        is_described = method.files or method.clues or self.library.is_framework
        return self.holds_kernels and not (is_vendors or is_described)

    def build_from_name(self) -> Build | None:
        """The build, where the name settles everything that matters."""
        if self.implied == CPU or (self.library and not self.implied and self.platform.startswith("macos")):
            return Build(CPU, glibc=self._glibc_floor, origin="inferred")
        vague = self.implied is None or (self.library and self.library.exact and len(self.implied.release) < 2)
        return None if self.holds_kernels or vague else Build(self.implied, origin="inferred")

    def build_from(self, evidence: Evidence) -> Build | None:
        """None if the evidence adds nothing to the name."""
        declared, reports = evidence.declared, evidence.reports
        if declared == Build() and not reports:
            return None
        decisive = [report for report in reports if self.method.decisive(report.path)]
        if not decisive and not self.method.files_only:
            decisive = list(reports)
        covered = declared if evidence.declares_coverage or not self.holds_kernels else coverage(decisive, self.rules)
        read = _runtime_of(decisive, self.rules) or _runtime_of(reports, self.rules)
        runtime = most_precise(self.implied, declared.runtime, read)
        if runtime is None and evidence.scanned and self.library and self.library.is_framework_or_extension:
            runtime = CPU
        if runtime == self.implied and covered == Build(covered.runtime) and not (evidence.scanned and reports):
            return None if runtime and runtime.is_gpu else Build(runtime, glibc=self._glibc_floor)
        glibc = max(filter(None, (self._glibc_floor, *(report.glibc for report in reports))), default=None)
        return dataclasses.replace(covered, runtime=runtime, glibc=glibc)

    @property
    def _glibc_floor(self) -> Version | None:
        return self.method.glibc if self.platform.startswith("linux") else None


def _runtime_of(reports: Sequence[FileReport], rules: Rules) -> Runtime | None:
    """The compiler of the file that has the most machine code, within the major that the files link."""
    links = [name for report in reports for name in (*report.needed, report.soname or "")]
    compiled = max((r for r in reports if r.toolkit), key=lambda report: sum(report.sass.values()), default=None)
    major = linked_major(links, rules)
    if major or compiled:
        return most_precise(major, compiled.toolkit if compiled else None)
    for kind, scanner in reversed(scanners().items()):
        is_linked = scanner.link_pattern and any(re.match(scanner.link_pattern, name) for name in links)
        if is_linked or any(map(scanner.has_code, reports)):
            return Runtime(kind)
    return None
