"""Finds which requirements a refusal is due to, by solving parts of the request, and explains only those.

The solver reports the first conflict that it met. That may be one which it could have avoided, had it not been for a
requirement that the conflict does not mention.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

from packaging.requirements import Requirement as PackagingRequirement
from packaging.utils import canonicalize_name

from gpuresolve.resolver.culprits import minimal_failing
from gpuresolve.resolver.pypi.candidates import title_of
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.provider import GaveUp, Link, with_ancestors
from gpuresolve.resolver.pypi.refusal import conflict_lines, refuse, refuse_unfit
from gpuresolve.resolver.pypi.runtimes import forks_for
from gpuresolve.resolver.pypi.solver import Failure, RootRequirements, Solution, Solver
from gpuresolve.resolver.refusal import MAX_LINES, Unsolvable
from gpuresolve.util.errors import Cause, Refusal
from gpuresolve.util.wording import listed

#: A part of the request that takes more effort than this is not known to fail.
_MAX_ATTEMPTS = 2_000

_Part = Sequence[PackagingRequirement]


def blame(failures: Sequence[Failure], pool: Executor) -> Unsolvable:
    if refusal := refuse_unfit(failures):
        return refusal
    solver = failures[0].solver
    search = _Search(solver.catalog, solver.root_requirements, pool)
    search.failures[search.asked] = failures
    reported = {name for failure in failures for name in _names_in(failure.conflict, failure)}
    involved = reported.union(*(failure.involved for failure in failures))
    suspects = next(filter(search.fails, map(search.that_bring, (reported, involved))), search.asked)
    return search.refusal(suspects)


def blame_after_giving_up(gave_up: GaveUp, catalog: Catalog, roots: RootRequirements, pool: Executor) -> Unsolvable:
    """The requirements that kept the solver busy often fail at once when they are alone."""
    search = _Search(catalog, roots, pool)
    suspects = search.that_bring(gave_up.culprits)
    if suspects != search.asked and search.fails(suspects):
        return search.refusal(suspects)
    gave_up.culprits = _names(suspects)
    if suspects:
        gave_up.reasons += (Cause("conflict", f"The conflicts come from {_listed(suspects[:MAX_LINES])}."),)
    return gave_up


class _Search:
    def __init__(self, catalog: Catalog, roots: RootRequirements, pool: Executor) -> None:
        self._catalog, self._pool, self.asked = catalog, pool, roots.asked
        self._roots = replace(roots, torch_runtime=None, max_attempts=_MAX_ATTEMPTS)
        self._solvers = [Solver(catalog, fork, roots) for fork in forks_for(catalog, roots)]
        #: For each part that was solved: its failure in every runtime, or nothing if it is not known to fail.
        self.failures: dict[tuple[PackagingRequirement, ...], Sequence[Failure]] = {(): ()}

    def that_bring(self, names: Collection[str]) -> tuple[PackagingRequirement, ...]:
        """The requirements that stand for any of these distributions."""
        return tuple(parsed for parsed in self.asked if not self._distributions(parsed).isdisjoint(names))

    def fails(self, part: _Part) -> bool:
        if (key := tuple(part)) not in self.failures:
            self.failures[key] = self._solve(replace(self._roots, asked=key))
        return bool(self.failures[key])

    def refusal(self, suspects: _Part) -> Unsolvable:
        """`suspects` are known to fail."""
        culprits = minimal_failing(suspects, self.fails)
        failures = self.failures[tuple(culprits)]
        refusal = refuse(failures)
        if len(culprits) > 1 and (unnamed := [parsed for parsed in culprits if not self._is_named(parsed, refusal)]):
            later = dict.fromkeys(cause for parsed in unnamed for cause in self._later_conflict(parsed, failures))
            causes = [*refusal.reasons[: MAX_LINES - 1], *list(later)[:2]]
            headline = f"{_listed(culprits)} cannot be installed together"
            refusal = Unsolvable(headline, causes, refusal.incompatibilities, refusal.nearest)
        refusal.culprits = _names(culprits)
        return refusal

    def _solve(self, roots: RootRequirements) -> list[Failure]:
        failures = []
        for fork in forks_for(self._catalog, roots):
            solver = Solver(self._catalog, fork, roots)
            try:
                result = solver.solve(self._pool)
            except Refusal:
                return []
            if isinstance(result, Solution) or result.fault:
                return []
            failures.append(result)
            if not (solver.depends_on_runtime or result.solver.depends_on_runtime):
                break
        return failures

    def _distributions(self, parsed: PackagingRequirement) -> set[str]:
        return {mapped.name for solver in self._solvers for mapped in solver.names.requirements(parsed, asked=True)}

    def _is_named(self, parsed: PackagingRequirement, refusal: Refusal) -> bool:
        text = " ".join([str(refusal), *(cause.message for cause in refusal.reasons)])
        name = canonicalize_name(parsed.name)
        spellings = (name, title_of(name, self._catalog), *self._distributions(parsed))
        return any(re.search(rf"(?<![\w-]){re.escape(spelling)}(?![\w-])", text) for spelling in spellings)

    def _later_conflict(self, parsed: PackagingRequirement, failures: Sequence[Failure]) -> Iterator[Cause]:
        """The first conflict that the requirement had a part in."""
        distributions = self._distributions(parsed)
        for failure in failures:
            for links in failure.conflicts:
                if not distributions.isdisjoint(_names_in(links, failure)):
                    lines = " ".join(conflict_lines(links, failure)[-2:])
                    yield Cause("conflict", f"Other releases conflict too: {lines}", links[-1].requirement.name)
                    return


def _names_in(links: Iterable[Link], failure: Failure) -> set[str]:
    """The contested package, and all that brought a requirement on it."""
    names = (side.name for link in links if not link.requirement.is_open for side in link if side)
    return set(with_ancestors(names, failure.parents))


def _names(part: _Part) -> tuple[str, ...]:
    return tuple(dict.fromkeys(canonicalize_name(parsed.name) for parsed in part))


def _listed(part: _Part) -> str:
    return listed([f"{parsed.name}{parsed.specifier}" for parsed in part])
