"""Changes a prefix by renames alone, listed beforehand in a journal, so that any run can undo them.

<prefix>/.gpuresolve-work-*/new/          what is to be added, laid out like the prefix
                            old/          what was removed
                            journal.json  there while renames are under way; `done.json` after the last

The journal lists the `moves` and, from format 2 on, the `files` inside the folders that move in whole.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuresolve.fetch.cache.disk import writing_to
from gpuresolve.host.environment import TEMP_PREFIX
from gpuresolve.installer.signals import one_interrupt
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.files import check_format
from gpuresolve.util.flushing import flush_filesystem, flush_folders

FORMAT = 2
REMEDY = "make room there, or name another folder with --prefix"

Move = tuple[str, str]


@contextmanager
def transaction(prefix: Path) -> Iterator["Transaction"]:
    """Start a change. Whatever is not committed by the end is undone, however often the user presses Ctrl-C."""
    change = Transaction(prefix, prefix / f"{TEMP_PREFIX}work-{os.urandom(4).hex()}")
    with one_interrupt() as defer_signals:
        try:
            with writing_to(prefix, REMEDY):
                change.new.mkdir(parents=True)
                (change.work / "old").mkdir()
            yield change
        finally:
            defer_signals()
            change.clean_up()


@dataclass(frozen=True)
class Transaction:
    prefix: Path
    work: Path

    @property
    def new(self) -> Path:
        return self.work / "new"

    def commit(self, removed: Collection[str], schemes: Iterable[Path]) -> None:
        """Remove the paths `removed`, relative to the prefix, and move `new` in. `schemes` may be links."""
        self.apply(removed, schemes)
        self.finish()

    def apply(self, removed: Collection[str], schemes: Iterable[Path]) -> None:
        """Make the renames of a commit. They are undone unless `finish` follows."""
        if not (self.work / "old").is_dir():
            raise Fault(f"another install took {self.prefix} over while this one was suspended; run it again")
        displaced, added = dict.fromkeys(removed), list[str]()
        self._merge("", displaced, added, real_roots(self.prefix, schemes))
        # A package's record goes first and comes last, so that no tool ever sees one whose files are not all there.
        removal_order = sorted(displaced, key=lambda path: not _is_record(path))
        moves = [(path, f"{self.work.name}/old/{number}") for number, path in enumerate(removal_order)]
        moves += [(f"{self.work.name}/new/{path}", path) for path in sorted(added, key=_is_record)]
        files = [file for path in added for file in _files_below(self.new, path)]
        # After a power cut, the journal must be complete, and so must every file that it moves into the prefix.
        (self.work / "journal.part").write_text(json.dumps({"format": FORMAT, "moves": moves, "files": files}))
        flush_filesystem(self.work)
        (self.work / "journal.part").rename(self.work / "journal.json")
        flush_folders([self.work])
        for source, target in moves:
            os.rename(f"{self.prefix}/{source}", f"{self.prefix}/{target}")
        self._flush(moves)

    def finish(self) -> None:
        (self.work / "journal.json").rename(self.work / "done.json")
        flush_folders([self.work])

    def clean_up(self) -> bool:
        """Roll back an unfinished change, and delete the work folder. Safe to repeat. True if it rolled back."""
        is_unfinished = os.path.exists(self.work / "journal.json")
        if is_unfinished:
            self._roll_back()
        elif os.path.exists(self.work / "done.json"):
            moves, _ = self._journal("done.json")
            self._remove_empty_folders(source for source, _ in moves if not source.startswith(TEMP_PREFIX))
        shutil.rmtree(self.work, ignore_errors=True)
        return is_unfinished

    def _roll_back(self) -> None:
        moves, files = self._journal("journal.json")
        started = (self.work / "journal.json").stat().st_mtime_ns
        for source, target in reversed(moves):
            if not os.path.lexists(self.prefix / target) or os.path.lexists(self.prefix / source):
                continue
            (self.prefix / source).parent.mkdir(parents=True, exist_ok=True)
            if source.startswith(TEMP_PREFIX):
                self._undo_move(target, self.prefix / source, files, started)
            else:
                os.rename(self.prefix / target, self.prefix / source)
        self._flush(moves)
        (self.work / "journal.json").unlink()
        flush_folders([self.work])

    def _undo_move(self, path: str, staged: Path, listed: Collection[str] | None, started: int) -> None:
        """Undo the move to `path`, but keep the files that were added or edited there since."""

        def is_unchanged(file: str) -> bool:
            if file.endswith(".pyc") and "/__pycache__/" in file:
                return True
            is_listed = listed is None or file in listed or file == path
            return is_listed and os.lstat(self.prefix / file).st_mtime_ns <= started

        is_folder = _is_folder(self.prefix / path)
        files = list(_files_below(self.prefix, path)) if is_folder else [path]
        unchanged = list(filter(is_unchanged, files))
        if len(unchanged) == len(files):
            os.rename(self.prefix / path, staged)
            return
        for file in unchanged:
            os.unlink(self.prefix / file)
        if is_folder:
            remove_if_empty(Path(folder) for folder, _, _ in os.walk(self.prefix / path, topdown=False))
        staged.touch()  # This tells a repeated rollback that the move is already undone.

    def _flush(self, moves: Iterable[Move]) -> None:
        flush_folders(self.prefix / folder for folder in {os.path.dirname(path) for move in moves for path in move})

    def _merge(self, folder: str, displaced: dict[str, None], added: list[str], roots: tuple[str, ...]) -> None:
        """A folder that the prefix lacks moves in whole, so a new package takes a few renames."""
        with os.scandir(self.new / folder) as entries:
            staged = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries)
        for name, is_folder in staged:
            path = folder + name
            present = f"{self.prefix}/{path}"
            if path in displaced or not os.path.lexists(present):
                added.append(path)
            elif is_folder and os.path.isdir(present):
                if os.path.islink(present) and not is_within(present, roots):
                    raise BadInput(f"{present} is a link that leads out of the environment, and would be written to")
                self._merge(path + "/", displaced, added, roots)
            else:
                if os.path.isdir(present) and not os.path.islink(present):
                    self._check_emptied(present, displaced)
                displaced[path] = None
                added.append(path)

    def _check_emptied(self, folder: str, displaced: Collection[str]) -> None:
        for parent, _, names in os.walk(folder):
            if any(Path(parent, name).relative_to(self.prefix).as_posix() not in displaced for name in names):
                raise BadInput(f"{folder} is a folder in use, and a package has a file of that name")

    def _journal(self, name: str) -> tuple[list[Move], set[str] | None]:
        file = self.work / name
        try:
            journal = json.loads(file.read_bytes())
            check_format(journal["format"], FORMAT, file)
            moves = [(source, target) for source, target in journal["moves"]]
            if any(os.path.isabs(path) or ".." in path.split("/") for move in moves for path in move):
                raise ValueError
            files = set(journal["files"]) if journal["format"] > 1 else None
        except (KeyError, TypeError, ValueError):
            raise Fault(f"{file} is damaged, so an interrupted install cannot be undone") from None
        return moves, files

    def _remove_empty_folders(self, removed: Iterable[str]) -> None:
        """An empty folder would still import, as a namespace package."""
        folders = {
            folder for path in set(map(os.path.dirname, removed)) for folder in (Path(path), *Path(path).parents)
        }
        inner = (folder for folder in folders if len(folder.parts) > 1 and folder.name != "site-packages")
        remove_if_empty(self.prefix / folder for folder in sorted(inner, reverse=True))


def _is_record(path: str) -> bool:
    return ".dist-info" in path or path.startswith("conda-meta")


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _files_below(root: Path, path: str) -> Iterator[str]:
    """Relative to `root`. Nothing, unless `path` is a folder."""
    folders = [path] if _is_folder(root / path) else []
    while folders:
        folder = folders.pop()
        with os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}/{entry.name}")
                else:
                    yield f"{folder}/{entry.name}"


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def real_roots(prefix: Path, schemes: Iterable[Path]) -> tuple[str, ...]:
    return tuple({os.path.join(os.path.realpath(folder), "") for folder in (prefix, *schemes)})


def is_within(folder: str, roots: tuple[str, ...]) -> bool:
    return os.path.join(os.path.realpath(folder), "").startswith(roots)
