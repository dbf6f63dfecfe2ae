"""resolvelib's loop, with conflict-directed backjumping in place of its own backtracking.

resolvelib steps back through unrelated packages, and cannot finish RAPIDS. This is the only module that overrides or
reads its private members, and the reason that its version is pinned exactly.

A *choice* is a pinned candidate. A *blame* is a set of choices that no solution holds together. The invariants are:

1. `_trail` holds the choices in the order made, each with the state just before it. resolvelib's own stack keeps only
   the current state.
2. Every candidate in a criterion's `incompatibilities` has an entry in `_ruled_out`: the earlier choices that it cannot
   be combined with. The exclusion is stored in the state after those choices, so undoing one of them drops it.
3. When a package cannot be pinned, `_failure` accounts for all its candidates: those that conflicted, those ruled out
   earlier, those displaced, and those that its requirements do not admit. Blaming too many choices only costs time;
   blaming too few would skip solutions.
4. A backjump undoes the latest blamed choice and all after it. The later ones are not blamed, so changing them could
   not have helped. If no choice is to blame, the root requirements cannot be met.
5. The search ends: each backjump excludes one more candidate under the same earlier choices, and a choice that a later
   requirement displaced is not made again while it is on the trail.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from resolvelib.resolvers import Criterion, RequirementsConflicted, Resolution, ResolutionImpossible
from resolvelib.structs import State, build_iter_view

from gpuresolve.resolver.pypi.backtrack_guard import BacktrackGuard
from gpuresolve.resolver.pypi.model import Candidate, Identifier, Requirement, identify
from gpuresolve.resolver.pypi.provider import MAX_ATTEMPTS, Link, Provider, Watcher

_Criterion = Criterion[Requirement, Candidate]


def decide(
    requirements: Sequence[Requirement], provider: Provider, watcher: Watcher, guard: BacktrackGuard
) -> list[Candidate]:
    """Return candidates that meet all requirements, or raise ResolutionImpossible with the conflict to report."""
    state = _Search(provider, watcher, guard).resolve(requirements, max_rounds=10 * MAX_ATTEMPTS)
    # What only a displaced choice needed is still in the state.
    used: dict[Identifier, Candidate] = {}
    pending = list(requirements)
    for requirement in pending:
        if (identifier := identify(requirement)) not in used:
            used[identifier] = state.mapping[identifier]
            pending += provider.get_dependencies(used[identifier])
    guard.check_solution(used, pending)
    return list(used.values())


class _Blame(NamedTuple):
    #: Choices that no solution can hold together.
    choices: frozenset[Candidate]
    #: The first conflict on the way to that finding. It concerns the newest releases.
    conflict: Sequence[Link]


class _Search(Resolution[Requirement, Candidate, Identifier]):
    def __init__(self, provider: Provider, watcher: Watcher, guard: BacktrackGuard) -> None:
        super().__init__(provider, watcher)
        self._optimistic_backjumping_ratio = 0
        self._provider, self._guard = provider, guard
        #: Each choice so far, with the state before it.
        self._trail: dict[Candidate, State[Requirement, Candidate, Identifier]] = {}
        #: Why each candidate that a backjump ruled out cannot be used.
        self._ruled_out: dict[Candidate, _Blame] = {}
        self._displaced: set[Identifier] = set()
        self._failure = _Blame(frozenset(), ())
        self._met: dict[Identifier, tuple[object, object, bool]] = {}
        self._ranked: dict[Identifier, tuple[object, Any]] = {}

    def _push_new_state(self) -> None:
        """Do nothing: the trail keeps the history (invariant 1)."""

    def _attempt_to_pin_criterion(self, identifier: Identifier) -> list[_Criterion]:
        criteria = self.state.criteria
        before = State(self.state.mapping.copy(), criteria.copy(), [])
        self._provider.note_pins(before.mapping)
        links, excluded = self._links(identifier, criteria[identifier]), criteria[identifier].incompatibilities
        # A choice that was displaced is not made again, or two packages could displace each other for ever.
        earlier = self._trail if identifier in self._displaced else ()
        displaced = [candidate for candidate in earlier if identify(candidate) == identifier]
        candidates = build_iter_view(partial(self._provider.matches, _requirements(links), {*excluded, *displaced}))
        criteria[identifier] = Criterion(candidates, criteria[identifier].information, excluded)
        conflicts = super()._attempt_to_pin_criterion(identifier)
        if candidates and not conflicts:
            self._trail[self.state.mapping[identifier]] = before
            self._guard.check_choice(self.state.mapping[identifier], _requirements(links))
            return []
        # Invariant 3.
        blames = [*(self._ruled_out[candidate] for candidate in excluded), *map(self._blame_for_conflict, conflicts)]
        blames += [_Blame(self._since(candidate), ()) for candidate in displaced]
        essential = self._essential(links, {*excluded, *displaced, *candidates})
        choices, conflict = _joined([*blames, _Blame(_parents(essential), essential)])
        self._failure = _Blame(choices.intersection(self._trail), conflict)
        return conflicts or [criteria[identifier]]

    def _get_updated_criteria(self, candidate: Candidate) -> dict[Identifier, _Criterion]:
        try:
            return super()._get_updated_criteria(candidate)
        except RequirementsConflicted as conflict:
            self._guard.note_failure(candidate, list(conflict.criterion.information))
            raise

    def _backjump(self, causes: list[Link]) -> bool:
        """Return to just before the latest choice that is to blame, and rule that choice out (invariant 4)."""
        blame = self._failure
        while self._trail:
            choice, before = self._trail.popitem()
            if choice in blame.choices:
                self._guard.note_failure(choice, blame.conflict)
                self._ruled_out[choice] = _Blame(blame.choices - {choice}, blame.conflict)
                old = before.criteria[identify(choice)]
                excluded = [*old.incompatibilities, choice]
                before.criteria[identify(choice)] = Criterion(old.candidates, old.information, excluded)
                self._states[-1] = before
                self._provider.note_backjump(identify(choice))
                return True
        raise ResolutionImpossible(list(blame.conflict))

    def _remove_information_from_criteria(
        self, criteria: dict[Identifier, _Criterion], parents: Collection[Identifier]
    ) -> None:
        """A choice that a later requirement displaces is unpinned, and its own requirements are dropped."""
        super()._remove_information_from_criteria(criteria, parents)
        for identifier in parents:
            self.state.mapping.pop(identifier, None)
            self._displaced.add(identifier)

    def _links(self, identifier: Identifier, criterion: _Criterion) -> list[Link]:
        """`name[extra]` is also bound by the requirements on `name`."""
        base = self.state.criteria.get(Identifier(identifier.name)) if identifier.extras else None
        return [*criterion.information, *(base.information if base else ())]

    def _blame_for_conflict(self, criterion: _Criterion) -> _Blame:
        """`criterion` has no candidate left, now that its last requirement has been added."""
        *_, newest = criterion.information
        others = [link for link in self._links(identify(newest.requirement), criterion) if link is not newest]
        essential = self._essential([newest, *others], set(criterion.incompatibilities), keep_first=True)
        relevant = [
            candidate
            for candidate in criterion.incompatibilities
            if all(link.requirement.accepts(candidate) for link in essential)
        ]
        own = _Blame(_parents(essential), [*essential[1:], newest])
        return _joined([*(self._ruled_out[candidate] for candidate in relevant), own])

    def _essential(self, links: list[Link], known: set[Candidate], *, keep_first: bool = False) -> list[Link]:
        """Drop requirements, latest first, for as long as the rest admit only `known` candidates."""
        kept, identifier = list(links), identify(links[0].requirement)
        for link in reversed(links[1:] if keep_first else links):
            rest = [kept_link for kept_link in kept if kept_link is not link]
            if rest and identify(rest[0].requirement) == identifier and not link.requirement.direct:
                admits_more = not link.requirement.is_open and any(self._provider.matches(_requirements(rest), known))
                kept = kept if admits_more else rest
        return kept

    def _since(self, choice: Candidate) -> frozenset[Candidate]:
        choices = list(self._trail)
        return frozenset(choices[choices.index(choice) :])

    # Every round asks about every package. A criterion is replaced when it changes, so an answer holds until then.

    def _is_current_pin_satisfying(self, identifier: Identifier, criterion: _Criterion) -> bool:
        pin, cached = self._states[-1].mapping.get(identifier), self._met.get(identifier)
        if cached is None or cached[0] is not criterion or cached[1] is not pin:
            is_met = not criterion.information or super()._is_current_pin_satisfying(identifier, criterion)
            cached = self._met[identifier] = criterion, pin, is_met
        return cached[2]

    def _get_preference(self, identifier: Identifier) -> Any:
        criterion, cached = self._states[-1].criteria[identifier], self._ranked.get(identifier)
        if cached is None or cached[0] is not criterion:
            cached = self._ranked[identifier] = criterion, super()._get_preference(identifier)
        return cached[1]


def _requirements(links: Iterable[Link]) -> list[Requirement]:
    return [link.requirement for link in links]


def _parents(links: Iterable[Link]) -> frozenset[Candidate]:
    return frozenset(link.parent for link in links if link.parent)


def _joined(blames: Sequence[_Blame]) -> _Blame:
    choices = frozenset().union(*(blame.choices for blame in blames))
    return _Blame(choices, next(blame.conflict for blame in blames if blame.conflict))
