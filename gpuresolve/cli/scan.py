"""`gpuresolve scan`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from packaging.version import Version

from gpuresolve.binary.packages import folder_members, scan_path
from gpuresolve.binary.report import FileReport
from gpuresolve.cli import options
from gpuresolve.cli.output import print_error, print_json, print_table, say
from gpuresolve.model.build import Build
from gpuresolve.model.linkage import BuildFacts, Linkage
from gpuresolve.rules.index import VariantIndex
from gpuresolve.util.errors import BadInput, Cause
from gpuresolve.util.schema import encode
from gpuresolve.util.wording import counted, listing, ranges

#: The builds of torch that extensions are compared with.
_PLATFORM = "linux-x86_64"
_PACKAGES = (".whl", ".conda", ".tar.bz2")


@click.command("scan")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="PATH...")
@options.json_option
@options.common_options
def command(paths: tuple[Path, ...], as_json: bool, **flags: Any) -> int:
    """List the GPU code in libraries, wheels, conda packages and folders. Nothing is loaded or run.

    Targets are shown with their image counts, and then the ones that are covered in full. Files of a package that
    hold no GPU code are shown with --verbose or --json.
    """
    from gpuresolve.binary.summary import facts_of_scan

    session = options.session_of(flags)
    rules = session.rules
    scanned = {path: scan_path(path) for path in paths}
    facts = {path: facts_of_scan(path, reports, rules) for path, reports in scanned.items()}
    damaged = [Cause("unreadable", report.error) for reports in scanned.values() for report in reports if report.error]
    summary = f"{counted(len(damaged), 'file')} could not be read"
    for folder in filter(Path.is_dir, paths):
        if packed := [member.path for member in folder_members(folder) if member.path.endswith(_PACKAGES)]:
            session.reporter.warn(f"packages in a folder are not opened; to scan them, name {listing(packed, limit=3)}")
    if as_json:
        files = [report.to_json() | {"in": str(path)} for path, reports in scanned.items() for report in reports]
        covered = [{"path": str(path), **_to_json(facts[path], session.index)} for path in scanned]
        print_json({"ok": not damaged, **({"error": summary} if damaged else {}), "files": files, "coverage": covered})
    else:
        for path, reports in scanned.items():
            _print(path, [report for report in reports if not report.error], facts[path], flags["verbose"])
            if path.suffix == ".whl" or (facts[path].linkage or Linkage()).torch_symbols:
                print_table([row for row in _needs(facts[path], session.index) if row[1]], indent="  ")
    if damaged:
        print_error(BadInput(summary, damaged), as_json=False)
    return BadInput.exit_code if damaged else 0


def _to_json(facts: BuildFacts, index: VariantIndex) -> dict[str, Any]:
    linkage = facts.linkage or Linkage()
    fields: dict[str, Any] = encode(facts.build) | encode(linkage)
    if linkage.variants:
        fields["variants"] = [_to_json(variant, index) for variant in linkage.variants]
    if linkage.torch_symbols:
        fields["loads_with_torch"] = list(map(str, _loading(linkage, index)))
    return fields


def _loading(linkage: Linkage, index: VariantIndex) -> list[Version]:
    return index.torch_exports.loading(linkage.torch_symbols, _PLATFORM)


def _needs(facts: BuildFacts, index: VariantIndex) -> Iterator[tuple[str, str]]:
    linkage = facts.linkage or Linkage()
    yield "built for", facts.build.runtime.title if facts.build.runtime else ""
    yield "requires", " ".join(linkage.requires)
    yield "may also use", " ".join(name for name in (*linkage.links, *linkage.opens) if name not in linkage.requires)
    yield "supplies", " ".join(linkage.supplies)
    yield "GPU code", "only in plug-ins" * linkage.is_plugin
    for module in linkage.narrower_modules:
        yield "fewer GPUs", f"{module.path}: {_covered(Build(sass=module.sass, ptx=module.ptx))}"
    for variant in linkage.variants:
        runtime = variant.build.runtime
        yield f"with {runtime.title if runtime else ''}", _covered(variant.build) or "any GPU"
    if linkage.torch_symbols:
        known = [build.version for build in index.torch_exports.builds if build.platform == _PLATFORM]
        loading = ranges(_loading(linkage, index), known, " to ")
        yield "loads with torch", loading or "no release on PyPI that the index knows"


def _covered(build: Build) -> str:
    targets = (("sm", build.sass), ("PTX", build.ptx), ("AMD", build.gfx), ("architectures", build.archs))
    return "; ".join(f"{title} {' '.join(codes)}" for title, codes in targets if codes)


def _print(path: Path, reports: Sequence[FileReport], facts: BuildFacts, verbose: bool) -> None:
    shown = [report for report in reports if verbose or len(reports) == 1 or report.has_device_code or report.kpack]
    for report in shown:
        say(report.path or ".")
        print_table([row for row in _details(report) if row[1]], indent="  ")
    if hidden := len(reports) - len(shown):
        say(f"{hidden} {'other ' if shown else ''}file{'s hold' if hidden > 1 else ' holds'} no GPU code.")
    if covered := _covered(facts.build):
        say(f"{path.name or path} covers {covered}")
    elif facts.linkage and facts.linkage.variants:
        say(f"{path.name or path} holds one library for each of several runtimes, and loads one of them.")
    elif any(report.has_device_code for report in reports):
        say(f"{path.name or path} holds only optional GPU code, which rules out no GPU.")
    else:
        say(f"{path.name or path} holds no GPU code that a scan can see.")


def _details(report: FileReport) -> Iterator[tuple[str, str]]:
    yield "machine code", _counts(report.sass, "sm_")
    yield "without kernels", ", ".join(f"sm_{target}" for target in report.empty)
    yield "PTX", _counts(report.ptx, "compute_")
    yield "Tensile files" if report.kind == "tensile" else "AMD code", _counts(report.gfx, "")
    yield "device code", _counts(report.archs, "")
    yield "code kept in", " ".join(report.kpack)
    yield "compiled by", report.toolkit.title if report.toolkit else ""
    yield "soname", report.soname or ""
    yield "links", " ".join(report.needed)
    yield "opens by name", " ".join(report.opened)
    yield "glibc", str(report.glibc or "")
    yield "libstdc++", f"GLIBCXX_{report.glibcxx}" if report.glibcxx else ""


def _counts(images: Mapping[str, int], prefix: str) -> str:
    return ", ".join(f"{prefix}{target} x{count}" for target, count in images.items())
