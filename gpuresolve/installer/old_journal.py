"""Undoes a conda install that was killed under version 1 of the journal.

That version let rattler change the prefix in place. It saved the old packages' files and records in a folder, with the
names of all that existed, but did not list what it was about to write.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuresolve.host.conda_prefix import META
from gpuresolve.host.environment import OLD_UNDO_FOLDER, TEMP_PREFIX
from gpuresolve.util.errors import Fault
from gpuresolve.util.files import check_format
from gpuresolve.util.flushing import flush_filesystem
from gpuresolve.util.reporter import Reporter

FORMAT = 1


def roll_back(prefix: Path, reporter: Reporter) -> None:
    """Undo the install, removing only files that a conda record lists. It is safe to repeat after a kill."""
    folder = prefix / OLD_UNDO_FOLDER
    before, recorded = _paths_before(folder / "journal.json"), set(_recorded_paths(prefix))
    new_paths = [path for path in _paths(prefix) if path not in before]
    # The records go last, because a repeated rollback needs them.
    for path in sorted(recorded.intersection(new_paths), key=lambda path: path.startswith(META)):
        if not _is_folder(prefix / path):
            (prefix / path).unlink()
    for path in reversed(new_paths):
        with suppress(OSError):
            (prefix / path).rmdir()
    for saved, destination_root in ((folder / "files", prefix), (folder / META, prefix / META)):
        for path in _paths(saved):
            if not _is_folder(saved / path) and not _is_folder(destination_root / path):
                (destination_root / path).unlink(missing_ok=True)
                _link_or_copy(saved / path, destination_root / path)
    flush_filesystem(prefix)
    shutil.rmtree(prefix / f"{OLD_UNDO_FOLDER}.part", ignore_errors=True)
    shutil.rmtree(folder.rename(prefix / f"{OLD_UNDO_FOLDER}.part"), ignore_errors=True)
    reporter.note(f"undid an interrupted install in {prefix}")
    if left := [path for path in new_paths if os.path.isfile(prefix / path)]:
        reporter.warn(
            f"kept {left[0]}{f' and {len(left) - 1} more files' * (len(left) > 1)} in {prefix}: the interrupted"
            " install's journal does not say who wrote them"
        )


def _paths_before(file: Path) -> set[str]:
    try:
        journal = json.loads(file.read_bytes())
        check_format(journal["format"], FORMAT, file)
        return set(journal["paths"])
    except (KeyError, TypeError, ValueError):
        raise Fault(f"{file} is damaged, so an interrupted install cannot be undone") from None


def _recorded_paths(prefix: Path) -> Iterator[str]:
    for record in (prefix / META).glob("*.json"):
        yield os.path.join(META, record.name)
        with suppress(KeyError, TypeError, ValueError):
            yield from map(os.path.normpath, json.loads(record.read_bytes())["files"])


def _paths(root: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        relative = os.path.relpath(folder, root)
        if relative == ".":
            folders[:], files = (
                [name for name in names if not name.startswith(TEMP_PREFIX)] for names in (folders, files)
            )
        yield from (os.path.normpath(os.path.join(relative, name)) for name in (*folders, *files))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _link_or_copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, destination, follow_symlinks=False)
