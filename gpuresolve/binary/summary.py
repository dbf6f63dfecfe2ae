"""Sums up the reports of `gpuresolve scan` on one of its arguments."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from gpuresolve.binary.build_facts import Subject
from gpuresolve.binary.evidence import Evidence
from gpuresolve.binary.report import FileReport
from gpuresolve.binary.wheel_facts import is_native, own_libraries, wheel_facts
from gpuresolve.model.build import Build
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.rules.loader import Rules


def facts_of_scan(path: Path, reports: Sequence[FileReport], rules: Rules) -> BuildFacts:
    """A wheel gets the facts that the index would record. Anything else supports the GPUs that all its files do."""
    readable = [report for report in reports if not report.error]
    paths = [report.path for report in readable]
    try:
        name, version, *_ = parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        subject, own = Subject.of_library(None, rules), set(filter(is_native, paths))
    else:
        subject = Subject.of_release(name, version, "", rules)
        own = set(own_libraries(paths, subject))
    facts = wheel_facts([report for report in readable if report.path in own], paths, subject)
    has_kernels = any(report.has_device_code for report in readable if report.path in own)
    if subject.name and not subject.has_library_rule and has_kernels:
        return facts
    build = dataclasses.replace(subject, implied=None).build_from(Evidence(reports=tuple(readable), scanned=True))
    return dataclasses.replace(facts, build=build or Build())
