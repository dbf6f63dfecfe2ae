"""`overwritten-files`: two distributions claim the same paths, and only one's files are there."""

import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Remedy
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.model.build import CPU
from gpuresolve.util.record_file import has_digest
from gpuresolve.util.wording import listing


class _Entry(NamedTuple):
    digest: str
    size: str


def overwritten_files(inventory: Inventory) -> Iterator[Finding]:
    """One finding for each pair of packages whose RECORD files give one path different contents."""
    wheels = [package for package in inventory.distributions if package.conda_files is None]
    wheels = [package for package in wheels if package.key or package.shared_objects]
    claims = {distribution: set(distribution.shared_objects) for distribution in wheels}
    for first, second in itertools.combinations(wheels, 2):
        if (first.key or second.key) and (first.key == second.key or claims[first] & claims[second]):
            ours, theirs = _entries(first), _entries(second)
            # Namespace packages all write the same empty `__init__.py`, which harms nobody.
            if shared := sorted(path for path in ours.keys() & theirs.keys() if ours[path] != theirs[path]):
                held: dict[Distribution, list[str]] = {first: [], second: []}
                for path in shared:
                    if (index := _writer(path, (ours[path], theirs[path]))) is not None:
                        held[(first, second)[index]].append(path)
                yield _finding(held, shared, inventory)


def _entries(distribution: Distribution) -> dict[str, _Entry]:
    rows = distribution.record.rows()
    return {os.path.normpath(distribution.site / path): _Entry(digest, size) for path, digest, size in rows if digest}


def _writer(path: str, entries: tuple[_Entry, _Entry]) -> int | None:
    """Which of two RECORD entries describes the file. The size nearly always tells, so few files are hashed."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    fitting = [index for index, entry in enumerate(entries) if entry.size in ("", str(os.path.getsize(path)))]
    if len(fitting) == 2:
        fitting = [index for index in fitting if has_digest(path, entries[index].digest)]
    return fitting[0] if fitting else None


def _finding(held: dict[Distribution, list[str]], shared: list[str], inventory: Inventory) -> Finding:
    winner, loser = sorted(held, key=lambda distribution: -len(held[distribution]))
    if not held[winner]:
        outcome = "Those on disk are neither's"
    elif held[loser]:
        outcome = (
            f"Each won some: {len(held[winner])} on disk are {winner.name}'s, and {len(held[loser])} {loser.name}'s"
        )
    else:
        outcome = f"{winner} won: the files on disk are its own, although {loser} is still listed as installed"
    examples = sorted(shared, key=lambda path: (".so" not in path, len(path)))
    message = f"{winner} and {loser} wrote the same files: {listing(examples, limit=1)}. {outcome}."
    runtimes = filter(None, map(inventory.runtime_of, inventory.frameworks.values()))
    majors = {runtime.line for runtime in runtimes} - {CPU}
    if len(majors) > 1:
        frameworks = tuple(framework.name for framework in inventory.frameworks.values())
        remedy = Remedy(keep=frameworks, reinstall=(winner.name, loser.name))
        message += " The frameworks here are built for different CUDA majors, and must be brought onto one."
    else:
        prefers_loser = _preference(loser, inventory) > _preference(winner, inventory)
        keep, drop = (loser, winner) if prefers_loser else (winner, loser)
        remedy = Remedy(reinstall=(keep.name,), remove=(drop.name,), conda=keep.conda)
    return Finding("overwritten-files", "error", message, "", (winner.name, loser.name), remedy=remedy)


def _preference(distribution: Distribution, inventory: Inventory) -> tuple[bool, bool]:
    """A sort key for the package to keep: that of the environment's runtime, else one that another depends on."""
    runtime = inventory.runtime_of(distribution)
    matches = bool(runtime and inventory.runtime and runtime.line == inventory.runtime.line)
    return matches, any(package.requirement_on(distribution.name) for package in inventory.distributions)
