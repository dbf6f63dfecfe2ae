"""Scans a plan's unchecked conda packages once they are unpacked, and before any is linked."""

from dataclasses import replace

from gpuresolve.commands.session import Session
from gpuresolve.fetch.conda.package_cache import unpack_all
from gpuresolve.fetch.conda.records import restore
from gpuresolve.fetch.inspection import Inspector
from gpuresolve.installer.conda.scanning import scan_package
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.request import Scan


def scan_unchecked(plan: Plan, session: Session, inspector: Inspector) -> list[Scan]:
    """Adds the scans to the session, for a later solve, and returns the new ones."""
    if plan.on_cpu or not any(target.kinds for target in plan.targets):
        return []
    files = {
        package.file: package
        for package in plan.packages
        if package.record is not None and package.basis == "unchecked" and package.file and not package.kept
        if package.file.filename not in session.conda_scans
    }
    if not files:
        return []
    folders = unpack_all(list(files), session.conda_store(plan.conda_files), read_all=False)
    scans = []
    with session.reporter.progress("Scanning conda packages", None):
        for record, folder in zip(restore(files.values()), folders, strict=True):
            paths = (path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")))
            paths = (path for path in paths if not path.startswith("info/"))
            if scan := scan_package(record, folder, paths, plan.targets[0].platform, inspector):
                session.conda_scans[record.file_name] = scan
                scans.append(scan)
    return scans


def with_scan(package: Package, session: Session) -> Package:
    scan = session.conda_scans.get(package.file.filename) if package.file else None
    if scan is None:
        return package
    return replace(
        package, build=scan.build, basis="measured", unchecked_reason=None, gpu_is_optional=scan.gpu_is_optional
    )
