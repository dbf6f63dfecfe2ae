"""Examines many environments at once. It solves nothing, so it needs no network."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuresolve.commands.examination import guarded, targets_to_check
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import without_python
from gpuresolve.doctor.examination import examine_for
from gpuresolve.doctor.findings import Diagnosis
from gpuresolve.host.environment import TEMP_PREFIX, Environment
from gpuresolve.host.interpreter import python_fields
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, GpuresolveError
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.wording import counted

#: Folders that are large and hold no environment that anyone runs.
_SKIPPED = {".git", "node_modules", "__pycache__", "site-packages", "pkgs"}
_MAX_WORKERS = 16


@dataclass(frozen=True)
class AuditEntry:
    """One environment: its diagnosis, or else why it could not be examined."""

    prefix: Path
    diagnosis: Diagnosis | None = None
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.diagnosis is not None and self.diagnosis.ok

    def to_json(self) -> dict[str, Any]:
        result = self.diagnosis.to_json() if self.diagnosis else {"ok": False, "findings": []}
        return {"prefix": str(self.prefix), **result, "error": self.error}


@dataclass(frozen=True)
class Audit:
    """The results for all the environments that were examined."""

    targets: tuple[str, ...]
    environments: tuple[AuditEntry, ...]

    @property
    def ok(self) -> bool:
        return all(entry.ok for entry in self.environments)

    def to_json(self) -> dict[str, Any]:
        environments = [entry.to_json() for entry in self.environments]
        return {"ok": self.ok, "targets": list(self.targets), "environments": environments}


def audit(
    prefixes: Iterable[Path], under: Iterable[Path], session: Session, *, run: bool = False, verify: bool = False
) -> Audit:
    """Examine the environments named, and those below the folders in `under`."""
    paths = [*prefixes, *(prefix for folder in under for prefix in environments_under(folder, session.reporter))]
    # Of several names for one environment, one that is no link is kept.
    paths.sort(key=lambda path: not os.path.islink(path))
    by_real_path = {os.path.realpath(path): Environment(path).prefix for path in paths}
    paths = sorted(by_real_path.values())
    if not paths:
        raise BadInput("found no virtual environment or conda prefix to examine")
    session = guarded(session, paths, run=run)
    targets, problems = targets_to_check(session)
    session.reporter.note(f"examining {counted(len(paths), 'environment')}")

    def examine(prefix: Path) -> AuditEntry:
        try:
            os.listdir(prefix)
            environment = Environment(prefix)
            python = python_fields(None, environment.python)[0] if environment.python else {}
            own_targets = [replace(target, **python) for target in targets]
            inventory = session.amended(prefix=prefix).inventory(environment, own_targets, verify=verify)
            return AuditEntry(prefix, examine_for(inventory, problems, run=run))
        except OSError as error:
            return AuditEntry(prefix, error=f"cannot read {error.filename or prefix}: {error.strerror or error}")
        except GpuresolveError as error:
            return AuditEntry(prefix, error=str(error))

    tags = (without_python(str(target)) for target in targets)
    return Audit(tuple(tags), tuple(_map(examine, paths, launches=run)))


def environments_under(root: Path, reporter: Reporter) -> Iterator[Path]:
    """Links to environments count. Links to other folders are not followed, as they may lead anywhere."""
    if not os.path.isdir(root):
        raise BadInput(f"{root} is not a folder")
    waiting = [root]
    while waiting:
        folder = waiting.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError as error:
            reporter.warn(f"cannot look for environments in {folder}: {error.strerror}")
            continue
        if "pyvenv.cfg" in entries or "conda-meta" in entries:
            yield folder
            # conda keeps named environments inside its base.
            waiting += [folder / "envs"] if os.path.isdir(folder / "envs") else []
        elif folder == root or folder.name == "envs" or not folder.is_symlink():
            wanted = (name for name in entries if name not in _SKIPPED and not name.startswith(TEMP_PREFIX))
            waiting += [folder / name for name in wanted if _is_folder(entries[name])]


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


Examiner = Callable[[Path], AuditEntry]
#: In a worker process: the examiner that it inherited.
_examiner: Examiner | None = None


def _map(examiner: Examiner, prefixes: list[Path], *, launches: bool) -> Iterator[AuditEntry]:
    """Forked workers inherit the rules and facts that the first environment loaded."""
    first, *rest = prefixes
    yield examiner(first)
    # Launches must not share a GPU, and a process that has threads cannot be forked safely.
    can_fork = sys.platform == "linux" and not launches and threading.active_count() == 1
    workers = min(len(os.sched_getaffinity(0)), len(rest) // 4, _MAX_WORKERS) if can_fork else 1
    if workers < 2:
        yield from map(examiner, rest)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (examiner,)) as pool:
        yield from pool.map(_examine_in_worker, rest)


def _adopt(examiner: Examiner) -> None:
    global _examiner
    _examiner = examiner


def _examine_in_worker(prefix: Path) -> AuditEntry:
    assert _examiner
    return _examiner(prefix)
