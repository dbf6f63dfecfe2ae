"""From image counts to the targets that a package really supports. docs/scanning.md gives the rule with examples."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gpuresolve.binary.report import FileReport
from gpuresolve.binary.vendors import Fields, scanners
from gpuresolve.model.build import Build
from gpuresolve.rules.loader import Rules


def coverage(reports: Iterable[FileReport], rules: Rules) -> Build:
    """The targets that every file serves. Files with nothing in common are alternatives, and then each counts."""
    files = _merged([report for report in reports if report.has_device_code])
    covered = (scanner.coverage(files, rules) for scanner in scanners().values())
    return build_with({field: archs for fields in covered for field, archs in fields.items()})


def union(builds: Sequence[Build]) -> Build:
    """The targets that any of the builds serves."""
    return build_with({field: [arch for build in builds for arch in getattr(build, field)] for field in _fields()})


def build_with(archs: Mapping[str, Iterable[str]]) -> Build:
    """A build with these architectures, which are given by field. Each field is sorted as its vendor sorts it."""
    fields: Fields = {
        field: tuple(sorted(set(archs.get(field, ())), key=scanner.sort_key))
        for scanner in scanners().values()
        for field in scanner.fields
    }
    return Build(**fields)


def _fields() -> set[str]:
    return {field for scanner in scanners().values() for field in scanner.fields}


def _merged(reports: Sequence[FileReport]) -> list[FileReport]:
    """A file of device code alone is for one GPU, so those of one folder count together."""
    folders: dict[str, list[FileReport]] = {}
    for report in reports:
        if report.kind == "device":
            folders.setdefault(posixpath.dirname(report.path), []).append(report)

    def totals(files: list[FileReport]) -> Fields:
        return {field: sum((Counter(getattr(file, field)) for file in files), Counter[str]()) for field in _fields()}

    merged = (FileReport(folder, "device", **totals(files)) for folder, files in folders.items())
    return [*(report for report in reports if report.kind != "device"), *merged]
