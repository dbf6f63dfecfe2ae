"""`gpuresolve scan`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from gpuresolve.binary.paths import scan_path as scan
from gpuresolve.binary.report import FileReport
from gpuresolve.cli import options
from gpuresolve.cli.output import print_error, print_json, print_table, say
from gpuresolve.model.build import Build
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput, Cause
from gpuresolve.util.schema import encode


@click.command("scan")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="PATH...")
@options.json_option
@options.common_options
def command(paths: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """List the GPU code in libraries, wheels, conda packages and folders. Nothing is loaded or run.

    Targets are shown with their image counts, and then the ones that are covered in full. Files of a package that
    hold no GPU code are shown with --verbose or --json.
    """
    rules = options.session_of(flags).rules
    scanned = {path: scan(path) for path in paths}
    builds = {path: _build(path, reports, rules) for path, reports in scanned.items()}
    damaged = [Cause("unreadable", report.error) for reports in scanned.values() for report in reports if report.error]
    summary = f"{len(damaged)} file{'s' * (len(damaged) > 1)} could not be read"
    if as_json:
        files = [report.to_json() | {"in": str(path)} for path, reports in scanned.items() for report in reports]
        covered = [{"path": str(path), **encode(build)} for path, build in builds.items()]
        print_json({"ok": not damaged, **({"error": summary} if damaged else {}), "files": files, "coverage": covered})
    else:
        for path, reports in scanned.items():
            _print(path, [report for report in reports if not report.error], builds[path], flags["verbose"])
    if damaged:
        print_error(BadInput(summary, damaged), as_json=False)
        raise click.exceptions.Exit(BadInput.exit_code)


def _build(path: Path, reports: Sequence[FileReport], rules: Rules) -> Build:
    """A wheel of a known library is judged by that library's rule, as the index judges it."""
    from gpuresolve.fetch.probes import measure_reports
    from gpuresolve.rules.libraries import library_of

    found = library_of(path.name.partition("-")[0], rules) if path.suffix == ".whl" else None
    return measure_reports(reports, found and found[0], rules)


def _print(path: Path, reports: Sequence[FileReport], build: Build, verbose: bool) -> None:
    shown = [report for report in reports if verbose or len(reports) == 1 or report.has_device_code or report.kpack]
    for report in shown:
        say(report.path or ".")
        print_table([row for row in _details(report) if row[1]], indent="  ")
    if hidden := len(reports) - len(shown):
        say(f"{hidden} other file{'s hold' if hidden > 1 else ' holds'} no GPU code.")
    targets = (("sm", build.sass), ("PTX", build.ptx), ("AMD", build.gfx))
    if covered := "; ".join(f"{title} {' '.join(codes)}" for title, codes in targets if codes):
        say(f"{path.name or path} covers {covered}")
    else:
        say(f"{path.name or path} holds no GPU code that a scan can see.")


def _details(report: FileReport) -> Iterator[tuple[str, str]]:
    yield "machine code", _counts(report.sass, "sm_")
    yield "without kernels", ", ".join(f"sm_{target}" for target in report.empty)
    yield "PTX", _counts(report.ptx, "compute_")
    yield "Tensile files" if report.kind == "tensile" else "AMD code", _counts(report.gfx, "")
    yield "code kept in", " ".join(report.kpack)
    yield "compiled by", report.toolkit.title if report.toolkit else ""
    yield "soname", report.soname or ""
    yield "links", " ".join(report.needed)
    yield "opens by name", " ".join(report.opened)
    yield "glibc", str(report.glibc or "")
    yield "libstdc++", f"GLIBCXX_{report.glibcxx}" if report.glibcxx else ""


def _counts(images: Mapping[str, int], prefix: str) -> str:
    return ", ".join(f"{prefix}{target} x{count}" for target, count in images.items())
