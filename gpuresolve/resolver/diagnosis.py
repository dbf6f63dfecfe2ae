"""Finds which requirements a failure is due to, and words the refusal. It serves both back ends.

A solver reports the first conflict that it met. That may be one which it could have avoided, had it not been for a
requirement that the conflict does not mention. So the request is first shrunk to the requirements that fail together.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

from gpuresolve.compat.incompatibilities import WrongRuntime
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.target import Target, kinds_in
from gpuresolve.resolver.conflicts import SAME_FILES, Conflict, Unmet
from gpuresolve.resolver.refusal import MAX_LINES, Unsolvable
from gpuresolve.resolver.wording import YOU, Requirer
from gpuresolve.rules.libraries import library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import Cause
from gpuresolve.util.wording import listed

T = TypeVar("T")


class Root(NamedTuple):
    """One requirement of the request."""

    position: int
    #: The canonical form of the name that the user gave, and the requirement as a headline shows it.
    name: str
    text: str
    #: The packages that it stands for in any runtime, and their titles.
    aliases: frozenset[str]


class FailedSolve(Protocol):
    """The questions that the diagnosis asks a back end about a request that it could not solve."""

    targets: Sequence[Target]
    rules: Rules

    @property
    def roots(self) -> Sequence[Root]: ...

    def unmet_alone(self) -> tuple[str | None, Unmet] | None:
        """The name of a requirement that fails in every runtime, whatever else is requested, and why it does."""

    def suspects(self) -> Iterable[Collection[str]]:
        """Sets of packages that probably fail without the rest of the request, the smallest first."""

    def fails(self, part: Sequence[Root]) -> bool:
        """Whether this part of the request is known to have no solution."""

    def conflicts(self, part: Sequence[Root]) -> Sequence[tuple[Runtime, Conflict]]:
        """For a part that fails: its conflict in each runtime, the best runtime first."""

    def other_conflict(self, root: Root, part: Sequence[Root]) -> Sequence[Requirer]:
        """The requirements in another conflict that the solver met, and that `root` had a part in."""


def diagnose(solve: FailedSolve) -> Unsolvable:
    if refusal := unmet_alone(solve):
        return refusal
    parts = (roots_of(names, solve) for names in solve.suspects())
    return blame(next((part for part in parts if part and solve.fails(part)), solve.roots), solve)


def unmet_alone(solve: FailedSolve) -> Unsolvable | None:
    if (failure := solve.unmet_alone()) is None:
        return None
    name, unmet = failure
    # The headline already repeats what the user asked for.
    unmet = replace(unmet, requirers=[requirer for requirer in unmet.requirers if requirer.who != YOU])
    otherwise_unfit = {exclusion.build for exclusion in unmet.exclusions if exclusion.reason.code != "wrong-runtime"}
    for_one_vendor = [exclusion for exclusion in unmet.exclusions if exclusion.build not in otherwise_unfit]
    if len(kinds_in(solve.targets)) > 1 and for_one_vendor:
        # If a build runs on one vendor's GPUs, the real cause is that the targets have two vendors.
        refusal = replace(unmet, exclusions=for_one_vendor).refusal(solve.targets)
        refusal.reasons = (
            Cause("wrong-runtime", "A build is for CUDA or for ROCm, and these targets need both.", name),
        )
    else:
        refusal = unmet.refusal(solve.targets)
    if name:
        refusal.culprits, refusal.nearest = (name,), {name: unmet.nearest} if unmet.nearest else {}
    return refusal


def roots_of(packages: Collection[str], solve: FailedSolve) -> list[Root]:
    return [root for root in solve.roots if not root.aliases.isdisjoint(packages)]


def blame(failing: Sequence[Root], solve: FailedSolve) -> Unsolvable:
    """The refusal for the smallest part of `failing` that still fails."""
    culprits = minimal_failing(failing, solve.fails)
    refusal = describe(culprits, solve)
    if len(culprits) > 1 and (unnamed := [root for root in culprits if not _is_named(root, refusal)]):
        others = (" ".join(map(str, solve.other_conflict(root, culprits)[-2:])) for root in unnamed)
        lines = [Cause("conflict", f"Other releases conflict too: {text}") for text in dict.fromkeys(others) if text]
        causes = [*refusal.reasons[: MAX_LINES - 1], *lines[:2]]
        refusal = Unsolvable(_not_together(culprits), causes, refusal.incompatibilities)
    refusal.culprits = tuple(dict.fromkeys(root.name for root in culprits))
    return refusal


def describe(part: Sequence[Root], solve: FailedSolve) -> Unsolvable:
    """One refusal for the conflicts of all runtimes. It leads with one that is more than a runtime mismatch."""
    conflicts, targets = solve.conflicts(part), solve.targets
    reasons = [reason for _, conflict in conflicts for reason in conflict.incompatibilities]
    place = next((place for place, pair in enumerate(conflicts) if not _is_wrong_runtime(pair[1])), None)
    runtime, main = conflicts[place or 0]
    headline, causes = main.headline(targets), main.causes()
    if place is None and len(conflicts) > 1:
        both = [conflict for _, conflict in conflicts[:2]]
        headline, causes = _no_common_runtime(both, solve.rules) or headline, list(map(_built_for, both))
    elif runtime != CPU:
        # The reader also needs to know why the better runtimes were given up.
        shown = [pair for pair in conflicts[: place or 0] if pair[1].headline(targets) != headline][:1]
        shown += [(runtime, main)] if headline else conflicts[place or 0 :]
        causes = _by_runtime(shown) if len(shown) > 1 else causes
    return Unsolvable(headline or _not_together(part), list(dict.fromkeys(causes))[: MAX_LINES + 1], reasons)


def minimal_failing(requirements: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """A part of the failing requirements that still fails, and no longer does if any one of them is left out.

    Halves are left out first, since an exported file has hundreds of lines.
    """
    kept = list(requirements)
    step = len(kept)
    while step > 1:
        step = (step + 1) // 2
        for start in reversed(range(0, len(kept), step)):
            rest = kept[:start] + kept[start + step :]
            if rest and fails(rest):
                kept = rest
    return kept


def _not_together(part: Sequence[Root]) -> str:
    subjects = list(dict.fromkeys(root.text for root in part))
    return f"{listed(subjects)} cannot be installed{' together' * (len(subjects) > 1)}"


def _is_named(root: Root, refusal: Unsolvable) -> bool:
    text = " ".join([str(refusal), *(cause.message for cause in refusal.reasons)])
    return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) for name in (root.name, *root.aliases))


def _is_wrong_runtime(conflict: Conflict) -> bool:
    """Whether another of the runtimes that were tried would do. None does for a build that is for another vendor."""
    return any(
        reason.code == "wrong-runtime" and not (isinstance(reason, WrongRuntime) and reason.is_other_vendor)
        for reason in conflict.incompatibilities[:1]
    )


def _no_common_runtime(conflicts: Sequence[Conflict], rules: Rules) -> str | None:
    """The headline for when each runtime fails on a package that is built for another."""
    names = list(dict.fromkeys(conflict.name for conflict in conflicts if isinstance(conflict, Unmet)))
    if len(names) < 2:
        return None
    first, second = (library_of(name, rules) for name in names)
    if first and second and first[0] == second[0] and first[1].exclusive:
        return f"{listed(names)} {SAME_FILES}"
    return f"no one runtime suits {listed(names)}"


def _built_for(conflict: Conflict) -> Cause:
    """Who needs the package that a runtime failed on, and what that is built for."""
    if not (isinstance(conflict, Unmet) and conflict.requirers):
        return conflict.causes()[0]
    needs = str(conflict.requirers[0]).removesuffix(".")
    return Cause("wrong-runtime", f"{needs}, {conflict.incompatibilities[0].about('which')}.", conflict.name)


def _by_runtime(conflicts: Sequence[tuple[Runtime, Conflict]]) -> list[Cause]:
    """Three lines for each runtime, and then those that hold in all of them."""
    lines = {
        runtime: [cause for cause in conflict.causes() if cause.code not in ("no-local", "vendor-off")]
        for runtime, conflict in conflicts
    }
    common = [cause for cause in lines[conflicts[0][0]] if all(cause in causes for causes in lines.values())]
    return [
        replace(cause, message=f"With {runtime.title}: {cause.message}")
        for runtime, causes in lines.items()
        for cause in causes[:3]
        if cause not in common
    ] + common
