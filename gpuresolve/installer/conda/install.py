"""Installs a plan's conda packages into a prefix atomically."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rattler import PrefixRecord, RepoDataRecord

from gpuresolve.fetch.cache.disk import writing_to
from gpuresolve.fetch.cache.store import Store
from gpuresolve.fetch.conda.package_cache import unpack_all
from gpuresolve.fetch.conda.records import artifact_of, name_of, restore, stored_form, version_of
from gpuresolve.host.conda_prefix import META, installed_records, record_stem, unlisted_packages
from gpuresolve.host.environment import TEMP_PREFIX, Environment
from gpuresolve.installer.conda import stage
from gpuresolve.installer.conda.contents import Contents, check_links, check_record, is_contained, read_contents
from gpuresolve.installer.conda.link_scripts import LinkScripts
from gpuresolve.installer.conda.metadata import has_variables, stage_history, stage_variables
from gpuresolve.installer.conda.stand_ins import link_stand_in
from gpuresolve.installer.locking import locked
from gpuresolve.installer.removal import bytecode_of
from gpuresolve.installer.transaction import REMEDY, Transaction, is_within, real_roots, transaction
from gpuresolve.model.plan import Package, Plan
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput
from gpuresolve.util.wording import counted


def check_host() -> None:
    if os.name == "nt":
        raise BadInput(
            "gpuresolve does not install conda packages on Windows; use --backend pip, with a Python that is installed"
        )


@contextmanager
def installing(
    plan: Plan,
    environment: Environment,
    store: Store,
    rules: Rules,
    *,
    reinstall: Collection[str] = (),
    run_scripts: bool = False,
) -> Iterator[bool]:
    """Install the plan's conda packages, and yield whether anything changed. A failure in the block undoes it."""
    prefix = environment.prefix
    check_host()
    if environment.exists and not environment.is_conda:
        raise BadInput(f"{prefix} is not a conda prefix, so it cannot hold conda packages; name another with --prefix")
    with locked(environment, store.reporter):
        planned = {package.name: package for package in plan.packages if package.record is not None}
        present = {name_of(record): record for record in installed_records(prefix)}
        staying = {name for name in planned if name not in reinstall and _is_present(planned[name], present)}
        staying |= unlisted_packages(prefix, restore(planned.values()), rules, plan.removed)
        if staying == present.keys() and staying >= planned.keys():
            with _setting_variables(prefix, plan.variables) as changed:
                yield changed
            return
        scripts = LinkScripts(prefix, store.reporter, enabled=run_scripts)
        with _changing(
            planned, present, staying, environment, store, scripts, plan.variables, read_all=bool(reinstall)
        ):
            yield True
    scripts.report_skipped()


@contextmanager
def _setting_variables(prefix: Path, variables: Mapping[str, str]) -> Iterator[bool]:
    """Set the prefix's variables when no package changes. Yields whether any of them changed."""
    if has_variables(prefix, variables):
        yield False
        return
    with transaction(prefix) as change:
        with writing_to(prefix, REMEDY):
            stage_variables(change.new, prefix, variables)
            change.apply((), ())
        yield True
        change.finish()


def reinstall_all(environment: Environment, store: Store) -> None:
    """Link the prefix's packages again, from the files that its records name."""
    check_host()
    present = {name_of(record): record for record in installed_records(environment.prefix)}
    stand_ins = {name for name, record in present.items() if str(record.build).startswith("local_")}
    planned = {name: package_of(record) for name, record in present.items() if name not in stand_ins}
    scripts = LinkScripts(environment.prefix, store.reporter, enabled=False)
    with _changing(planned, present, stand_ins, environment, store, scripts, {}, read_all=True):
        pass


@contextmanager
def _changing(
    planned: Mapping[str, Package],
    present: Mapping[str, PrefixRecord],
    staying: set[str],
    environment: Environment,
    store: Store,
    scripts: LinkScripts,
    variables: Mapping[str, str],
    *,
    read_all: bool,
) -> Iterator[None]:
    """Every package is fetched, checked and staged before the prefix changes."""
    prefix, owned = environment.prefix, {name: _paths_of(record) for name, record in present.items()}
    python = present.get("python") if "python" in staying else _record_of(planned.get("python"))
    site_packages = _site_packages(python)
    if site_packages != _site_packages(present.get("python")):
        relinked = {name for name in staying if present[name].noarch.python}
        planned, staying = {name: package_of(present[name]) for name in relinked} | dict(planned), staying - relinked
    unpacked: dict[str, Contents] = {}
    while True:
        incoming = [package for name, package in planned.items() if name not in staying]
        fresh = [package for package in incoming if package.file and package.name not in unpacked]
        unpacked |= _unpack(fresh, site_packages, store, read_all)
        touched = {path for name in present.keys() - staying for path in owned[name]}
        touched.update(*(contents.paths for contents in unpacked.values()))
        # Packages that have a path in common are linked together, so that rattler decides whose file it is.
        sharing = {name for name in staying & planned.keys() if planned[name].file and owned[name] & touched}
        if not sharing:
            break
        staying = staying - sharing
    kept = {path for name in staying for path in owned[name]}
    check_links(list(unpacked.values()), _links(prefix, (present[name] for name in staying)))
    outgoing = present.keys() - staying
    removed = _removable(prefix, {path for name in outgoing for path in owned[name]} - kept)
    removed += [file for name in outgoing if (prefix / (file := f"{META}/{record_stem(present[name])}.json")).exists()]
    unlinked, linked = [present[name] for name in sorted(outgoing)], restore(incoming)
    try:
        with transaction(prefix) as change:
            title = f"{'Linking' if incoming else 'Removing'} {counted(len(incoming or outgoing), 'conda package')}"
            with store.reporter.progress(title, None), writing_to(prefix, REMEDY):
                (change.new / META).mkdir()
                stage.link(list(unpacked.values()), python if "python" in staying else None, change.new, prefix, store)
                unquoted = []
                for package in incoming:
                    if package.local:
                        link_stand_in(package, change.new, occupied=_occupied(prefix, removed))
                    else:
                        if package.name in present and present[package.name].requested_specs:
                            package = replace(package, requested=True)
                        unquoted += stage.finish(package, unpacked[package.name], change.new, prefix)
                if unquoted:
                    store.reporter.warn(
                        f"conda packages write the prefix unquoted into {unquoted[0]}"
                        f"{f' and {len(unquoted) - 1} more files' * (len(unquoted) > 1)}, where its quotes, backslashes"
                        " or $ may be misread; a plainer --prefix avoids that"
                    )
                requested = (name for name, package in planned.items() if package.requested)
                stage_history(change.new, prefix, unlinked, linked, requested)
                stage_variables(change.new, prefix, variables)
                _save_records(change)
                scripts.before_unlinking(unlinked)
                change.apply(removed, ())
            environment.forget()
            scripts.after_linking(linked)
            yield
            change.finish()
    finally:
        environment.forget()


def _is_present(package: Package, present: Mapping[str, RepoDataRecord]) -> bool:
    record = present.get(package.name)
    build = (package.record or {}).get("build")
    return record is not None and (str(record.version), str(record.build)) == (package.version, build)


def package_of(record: PrefixRecord) -> Package:
    return Package(name_of(record), str(record.version), "conda", file=artifact_of(record), record=stored_form(record))


def _record_of(package: Package | None) -> RepoDataRecord | None:
    return restore([package])[0] if package else None


def _site_packages(python: RepoDataRecord | None) -> str:
    """Where noarch packages go."""
    if python is None:
        return ""
    version = version_of(python)
    return python.python_site_packages_path or f"lib/python{version.major}.{version.minor}/site-packages"


def _unpack(packages: Sequence[Package], site_packages: str, store: Store, read_all: bool) -> dict[str, Contents]:
    if not packages:
        return {}
    records, files = restore(packages), [package.file for package in packages if package.file]
    for record in records:
        check_record(record)
    folders = unpack_all(files, store, read_all=read_all)
    for record, file, folder in zip(records, files, folders, strict=True):
        # rattler links from the checked folder or not at all: this URL does not exist.
        record.url = (folder.parent / file.filename).as_uri()
        record.sha256 = bytes.fromhex(folder.parent.name)
    return {
        package.name: read_contents(record, folder, site_packages)
        for package, record, folder in zip(packages, records, folders, strict=True)
    }


def _paths_of(record: PrefixRecord) -> set[str]:
    """rattler keeps a file that lost its path to another package's under `__clobbers__/NAME/`. Both paths count."""
    paths = {Path(path).as_posix() for path in record.files}
    return paths | {path.split("/", 2)[-1] for path in paths if path.startswith("__clobbers__/")}


def _links(prefix: Path, records: Iterable[PrefixRecord]) -> dict[str, str]:
    paths = (entry.relative_path for record in records for entry in record.paths_data.paths if entry.path_type.softlink)
    return {Path(path).as_posix(): os.readlink(prefix / path) for path in paths if os.path.islink(prefix / path)}


def _removable(prefix: Path, paths: Collection[str]) -> list[str]:
    """A record is only a text file: whatever it says, nothing outside the prefix is touched, and no folder."""
    paths = [path for path in paths if is_contained(path) and not path.startswith(TEMP_PREFIX)]
    roots = real_roots(prefix, ())
    inside = {folder for folder in set(map(os.path.dirname, paths)) if is_within(f"{prefix}/{folder}", roots)}
    files = [f"{prefix}/{path}" for path in paths if os.path.dirname(path) in inside]
    files = [file for file in files if os.path.islink(file) or os.path.isfile(file)]
    # A file that a record names through a link to its folder must be removed only once.
    real = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, files))}
    files = [os.path.join(real[os.path.dirname(file)], os.path.basename(file)) for file in files]
    return sorted({file.removeprefix(roots[0]).replace(os.sep, "/") for file in (*files, *bytecode_of(files))})


def _occupied(prefix: Path, removed: Collection[str]) -> set[str]:
    """The paths in lib/ that will still be in use."""
    return {f"lib/{path.name}" for path in prefix.glob("lib/*")}.difference(removed)


def _save_records(change: Transaction) -> None:
    """For `installed_records`, which reports the old packages until the change is final."""
    (change.work / META).mkdir()
    for record in (change.prefix / META).glob("*.json"):
        try:
            os.link(record, change.work / META / record.name)
        except OSError:
            shutil.copy(record, change.work / META)
