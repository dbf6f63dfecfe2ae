"""Gives candidates their build facts: at once where the index or a rule has them, and by a probe when one is tried."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.signs import is_cpu_project, is_pure_tree
from gpuresolve.fetch.inspection import Inspection, Inspector
from gpuresolve.fetch.library_builds import completed, probe_installed
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.plan import Artifact
from gpuresolve.model.request import Installed
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.util.urls import local_path


def _from_label(version: Version) -> Build | None:
    runtime = Runtime.from_label(version.local)
    return Build(runtime, origin="inferred") if runtime else None


class Builds:
    """For one platform. It may be used from several threads at once."""

    def __init__(self, platform: str, inspector: Inspector) -> None:
        self._platform, self.inspector = platform, inspector
        self._rules, self._index = inspector.rules, inspector.index

    def with_known_facts(self, candidate: Candidate, file: Artifact | None) -> Candidate:
        """Add the facts that a rule or the variant index has. Without either, `basis` is None until `inspected`."""
        name, version = candidate.name, candidate.version
        subject = Subject.of_release(name, version, self._platform, self._rules)
        if subject.has_library_rule:
            facts = self.inspector.library_build(subject, version, file)
            return replace(candidate, build=facts.build, inferred_from=facts.inferred_from, has_rule=True)
        if file and self.inspector.record_of(subject, version, file):
            return self.inspected(candidate, file, ())
        return replace(candidate, build=_from_label(version))

    def inspected(self, candidate: Candidate, file: Artifact | None, requires: Sequence[str]) -> Candidate:
        inspection = self.inspector.of_file(candidate.name, candidate.version, file, self._platform, requires)
        is_named_for_cpu = Runtime.from_label(candidate.name) == CPU
        if inspection.basis == "unchecked" and (is_named_for_cpu or _is_pure_folder(candidate)):
            inspection = Inspection("no-sign")
        return self._with_inspection(candidate, inspection)

    def of_installed(self, installed: Installed) -> Candidate:
        name, version, info = installed.name, installed.version, installed.info
        subject = Subject.of_release(name, version, self._platform, self._rules)
        has_rule = subject.has_library_rule
        candidate = Candidate(name, version, "installed", installed=installed, has_rule=has_rule, basis="no-sign")
        if installed.build:
            return replace(candidate, build=installed.build, basis=installed.build.origin)
        if has_rule:
            probed = probe_installed(info, name, version, self._platform, self._rules, self._index) if info else None
            build = completed(probed, subject, version, self._index).build
            return replace(candidate, build=build, basis=build.origin if build else "no-sign")
        candidate = replace(candidate, build=_from_label(version))
        if info is None or installed.fixed or is_cpu_project(name, self._rules):
            return candidate
        return self._with_inspection(candidate, self.inspector.of_installed(name, version, self._platform, info))

    def _with_inspection(self, candidate: Candidate, inspection: Inspection) -> Candidate:
        """Where the files name no runtime, the one from a label or from the properties of a wheel variant stays."""
        facts = inspection.facts
        linkage = facts.linkage if facts else None
        # Which package supplies a DLL is not known, so an empty list does not mean that it needs nothing.
        is_unknown = self._platform.startswith("windows") and not (linkage and linkage.variants)
        return replace(
            candidate,
            build=facts.build if facts and (facts.build.runtime or facts.has_gpu_code) else candidate.build,
            linkage=None if is_unknown else linkage,
            basis=inspection.basis,
            unchecked_reason=inspection.reason if inspection.basis == "unchecked" else None,
            inferred_from=inspection.inferred_from,
        )


def _is_pure_folder(candidate: Candidate) -> bool:
    """Whether it is a local project with nothing to compile. Its wheel is still scanned once it is built."""
    folder = local_path(candidate.direct.url) if candidate.direct else None
    return bool(folder and folder.is_dir() and is_pure_tree(folder))
