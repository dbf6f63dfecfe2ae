"""resolvelib's loop, with conflict-directed backjumping and learning in place of its own backtracking.

resolvelib steps back through unrelated packages, forgets why, and copies its whole state for each pin. This is the only
module that overrides or reads its private members, and the reason that its version is pinned exactly.

A *choice* is a pinned candidate. A *blame* is a set of choices that no solution holds together. The invariants are:

1. `_criteria` holds every package's requirements. resolvelib's state holds the pins, and the criteria of only those
   packages that are required and not pinned. A pin meets all requirements on it, or it is *displaced* at once.
2. `_trail` holds the choices in the order made. Each change goes through `_set`, whose journal can undo it.
3. Every candidate in a criterion's `incompatibilities` has an entry in `_ruled_out`: the earlier choices that it cannot
   be combined with. The exclusion is made after those choices, so undoing one of them drops it. The entry stays, and
   rules the candidate out again whenever those choices or the dead ends of its nogood come back.
4. When a package cannot be pinned, `_failure` accounts for all its candidates: those that conflicted, those ruled out
   earlier, those displaced, and those that its requirements do not admit. Blaming too many choices only costs time;
   blaming too few would skip solutions.
5. A backjump undoes the latest blamed choice and all after it. The later ones are not blamed, so changing them could
   not have helped. If no choice is to blame, the root requirements cannot be met.
6. The search ends: each backjump excludes one more candidate under the same earlier choices, and a choice that a later
   requirement displaced is not made again while it is on the trail. Neither depends on the order of the packages.
   A choice may also be undone without blame, to be made later, but only once for each package.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from resolvelib.resolvers import Criterion, RequirementsConflicted, Resolution, ResolutionImpossible
from resolvelib.structs import build_iter_view

from gpuresolve.resolver.pypi.backtrack_guard import BacktrackGuard
from gpuresolve.resolver.pypi.model import Candidate, Identifier, Requirement, identify
from gpuresolve.resolver.pypi.nogoods import DeadEnd, Nogood, is_opt_in, joined
from gpuresolve.resolver.pypi.provider import MAX_ATTEMPTS, ConflictReporter, Edge, Provider

_Criterion = Criterion[Requirement, Candidate]
# After this many, the choice that causes them is postponed instead of reading all older releases.
_MAX_REJECTIONS_IN_A_ROW = 1000


def resolve_candidates(
    requirements: Sequence[Requirement], provider: Provider, reporter: ConflictReporter, guard: BacktrackGuard
) -> list[Candidate]:
    """Return candidates that meet all requirements, or raise ResolutionImpossible with the conflict to report."""
    state = _Resolution(provider, reporter, guard).resolve(requirements, max_rounds=10 * MAX_ATTEMPTS)
    # What only a displaced choice needed is still in the state.
    used: dict[Identifier, Candidate] = {}
    pending = list(requirements)
    for requirement in pending:
        if (identifier := identify(requirement)) not in used:
            used[identifier] = state.mapping[identifier]
            pending += provider.dependencies_of(used[identifier])
    guard.check_solution(used, pending)
    return list(used.values())


class _Blame(NamedTuple):
    #: Choices that no solution can hold together.
    choices: frozenset[Candidate]
    #: The first conflict on the way to that finding. It concerns the newest releases.
    conflict: Sequence[Edge]
    #: The same finding in terms of requirements. There is none if it rests on the order of the choices.
    nogood: Nogood | None = None


#: Candidates that were passed over, each with its blame or with the criterion that it left without candidates.
_Rejected = dict[Candidate, _Blame | _Criterion]


class _Step(NamedTuple):
    journal_length: int
    rejected: _Rejected
    #: How many candidates the search had rejected before this step.
    rejections: int
    #: The candidates after the choice. They are what is left to try if the search comes back to this step.
    untried: Iterator[Candidate]


class _Resolution(Resolution[Requirement, Candidate, Identifier]):
    def __init__(self, provider: Provider, reporter: ConflictReporter, guard: BacktrackGuard) -> None:
        super().__init__(provider, reporter)
        self._optimistic_backjumping_ratio = 0
        self._provider, self._guard, self._matches = provider, guard, provider.matches
        self._criteria: dict[Identifier, _Criterion] = {}
        self._journal: list[tuple[Identifier, _Criterion | None, Candidate | None]] = []
        self._trail: dict[Candidate, _Step] = {}
        self._ruled_out: dict[Candidate, _Blame] = {}
        #: Candidates that were chosen and then undone.
        self._undone: set[Candidate] = set()
        #: What last undid a choice for each package. It often holds for the next release too.
        self._last_failure: dict[Identifier, _Blame] = {}
        self._displaced: set[Identifier] = set()
        self._failure = _Blame(frozenset(), ())
        self._rejections = 0
        self._preferences: dict[Identifier, Any] = {}
        #: After a backjump, and for the next attempt only: the package's `untried` candidates.
        self._resumable: dict[Identifier, Iterator[Candidate]] = {}
        # These belong to the attempt under way.
        self._rejected: _Rejected = {}
        self._updated: dict[Identifier, _Criterion] = {}
        self._to_postpone: Candidate | None = None

    def _push_new_state(self) -> None:
        """Only take in the root requirements: the journal keeps the history (invariant 2)."""
        if not self._criteria:
            self._criteria.update(self.state.criteria)
            self._provider.note_pins(self.state.mapping)

    def _is_current_pin_satisfying(self, identifier: Identifier, criterion: _Criterion) -> bool:
        """Always false: resolvelib's state holds the criteria of unpinned packages only (invariant 1)."""
        return False

    def _get_preference(self, identifier: Identifier) -> Any:
        if (preference := self._preferences.get(identifier)) is None:
            preference = self._preferences[identifier] = super()._get_preference(identifier)
        return preference

    def _attempt_to_pin_criterion(self, identifier: Identifier) -> list[_Criterion]:
        criterion, edges = self._criteria[identifier], self._edges_to(identifier)
        requirements, excluded = _requirements(edges), criterion.incompatibilities
        # A choice that was displaced is not made again, or two packages could displace each other for ever.
        earlier = self._trail if identifier in self._displaced else ()
        displaced = [choice for choice in earlier if identify(choice) == identifier and _admits(edges, choice)]
        self._rejected, self._to_postpone = {}, None
        untried = self._resumable.get(identifier) or self._viable_candidates(requirements, {*excluded, *displaced})
        self._resumable = {}
        self.state.criteria[identifier] = Criterion(build_iter_view(lambda: untried), criterion.information, excluded)
        super()._attempt_to_pin_criterion(identifier)
        self._rejections += len(self._rejected)
        if choice := self.state.mapping.pop(identifier, None):
            self._choose(choice, untried)
            self._guard.check_choice(choice, requirements)
            return []
        if self._to_postpone:
            return [criterion]
        # No candidate could be pinned. Work out the blame, which must account for all of them (invariant 4).
        self._exclude(identifier, self._rejected)
        excluded = self._criteria[identifier].incompatibilities
        essential = self._minimal_edges(edges, {*excluded, *displaced})
        failed = [candidate for candidate in excluded if _admits(essential, candidate)]
        blames = [self._ruled_out[candidate] for candidate in sorted(failed, key=lambda c: c not in self._undone)]
        blames += [_Blame(self._since(candidate), ()) for candidate in displaced]
        own = _Blame(_parents(essential), essential, Nogood([DeadEnd(identifier, (), frozenset(failed))]))
        self._failure = _joined([*blames, own])
        return [criterion]

    def _get_updated_criteria(self, candidate: Candidate) -> dict[Identifier, _Criterion]:
        """Return only the criteria that change."""
        self._updated = {}
        criteria = cast("dict[Identifier, _Criterion]", ChainMap(self._updated, self._criteria))
        try:
            for requirement in self._provider.get_dependencies(candidate):
                self._add_to_criteria(criteria, requirement, parent=candidate)
        except RequirementsConflicted as conflict:
            self._rejected[candidate] = conflict.criterion
            self._guard.note_failure(candidate, list(conflict.criterion.information))
            raise
        return self._updated

    def _backjump(self, causes: list[Edge]) -> bool:
        """Return to just before the latest choice that is to blame, and rule that choice out (invariant 5)."""
        blame = self._failure
        while self._trail:
            choice, step = self._trail.popitem()
            if choice == self._to_postpone:
                self._undo(step)
                return True
            if not self._to_postpone and choice in blame.choices:
                self._guard.note_failure(choice, blame.conflict)
                self._undo(step)
                nogood = blame.nogood and blame.nogood.given(self._provider.dependencies_of(choice), self._matches)
                identifier, own = identify(choice), _Blame(blame.choices - {choice}, blame.conflict, nogood)
                self._exclude(identifier, {**step.rejected, choice: own})
                self._undone.add(choice)
                self._resumable = {identifier: step.untried}
                self._last_failure[identifier] = blame
                self._provider.note_backjump(identifier, self._rejections - step.rejections)
                return True
        raise ResolutionImpossible(list(blame.conflict))

    # The state.

    def _set(self, identifier: Identifier, criterion: _Criterion, pin: Candidate | None) -> None:
        self._journal.append((identifier, self._criteria.get(identifier), self.state.mapping.get(identifier)))
        self._put(identifier, criterion, pin)

    def _undo(self, step: _Step) -> None:
        while len(self._journal) > step.journal_length:
            self._put(*self._journal.pop())

    def _put(self, identifier: Identifier, criterion: _Criterion | None, pin: Candidate | None) -> None:
        pins, unpinned, _ = self.state
        self._preferences.pop(identifier, None)
        if criterion:
            self._criteria[identifier] = criterion
        else:
            del self._criteria[identifier]
        if pin:
            pins[identifier] = pin
        else:
            pins.pop(identifier, None)
        if criterion and criterion.information and not pin:
            unpinned[identifier] = criterion
        else:
            unpinned.pop(identifier, None)

    def _choose(self, choice: Candidate, untried: Iterator[Candidate]) -> None:
        self._trail[choice] = _Step(len(self._journal), self._rejected, self._rejections, untried)
        self._set(identify(choice), self._criteria[identify(choice)], choice)
        unmet = []
        for identifier, criterion in self._updated.items():
            pin = self.state.mapping.get(identifier)
            if pin and not _admits(list(criterion.information)[len(self._criteria[identifier].information) :], pin):
                unmet.append(pin)
            self._set(identifier, criterion, pin)
        for pin in unmet:
            self._displace(pin)

    def _displace(self, pin: Candidate) -> None:
        """A choice that a later requirement does not admit is unpinned, and its own requirements are dropped."""
        self._displaced.add(identify(pin))
        self._set(identify(pin), self._criteria[identify(pin)], None)
        for identifier in dict.fromkeys(map(identify, self._provider.dependencies_of(pin))):
            old = self._criteria[identifier]
            kept = [edge for edge in old.information if edge.parent != pin]
            criterion = Criterion(old.candidates, kept, old.incompatibilities)
            self._set(identifier, criterion, self.state.mapping.get(identifier))

    def _exclude(self, identifier: Identifier, rejected: _Rejected) -> None:
        """Record why each rejected candidate failed, and exclude it from the package's criterion (invariant 3)."""
        for candidate, reason in rejected.items():
            self._ruled_out[candidate] = self._blame_for(candidate, reason)
        old = self._criteria[identifier]
        self._set(identifier, Criterion(old.candidates, old.information, [*old.incompatibilities, *rejected]), None)

    def _edges_to(self, identifier: Identifier, criterion: _Criterion | None = None) -> list[Edge]:
        """The requirements on a package, with their parents. Those on `name` also apply to `name[extra]`."""
        own = criterion or self._criteria.get(identifier)
        base = self._criteria.get(Identifier(identifier.name)) if identifier.extras else None
        return [*(own.information if own else ()), *(base.information if base else ())]

    # Learning.

    def _viable_candidates(self, requirements: Sequence[Requirement], excluded: set[Candidate]) -> Iterator[Candidate]:
        """Yield the candidates that no earlier failure rules out."""
        for candidate in self._provider.candidates_to_try(requirements, excluded):
            if len(self._rejected) == _MAX_REJECTIONS_IN_A_ROW:
                culprit = self._latest_culprit()
                if culprit and self._provider.postpone(culprit.name):
                    self._to_postpone = culprit
                    return
            own = self._ruled_out.get(candidate)
            blame = self._repeated_failure(own, candidate) if own else None
            if not blame and (latest := self._last_failure.get(identify(candidate))):
                blame = self._repeated_failure(latest, candidate)
            if blame:
                self._rejected[candidate] = blame
                self._guard.note_failure(candidate, blame.conflict)
            else:
                yield candidate

    def _repeated_failure(self, blame: _Blame, candidate: Candidate) -> _Blame | None:
        """If choosing the candidate would end in an earlier failure again, return the choices to blame this time."""
        nogood, pins = blame.nogood, self.state.mapping
        if nogood is None:
            return None
        dependencies = self._provider.dependencies_of(candidate)
        if blame is self._ruled_out.get(candidate) and all(pins.get(identify(c)) == c for c in blame.choices):
            return None if self._admits_new_release(nogood, ()) else blame
        for dead_end in nogood.dead_ends:
            requirements = _requirements(self._edges_to(dead_end.identifier))
            if not dead_end.narrowed(dependencies).is_reached(requirements, self._matches):
                return None
        if self._admits_new_release(nogood, dependencies):
            return None
        nogood = nogood.given(dependencies, self._matches)
        blamed: dict[Identifier, list[Edge]] = {}
        for dead_end in nogood.dead_ends:
            known = blamed.setdefault(dead_end.identifier, [])
            if not dead_end.is_reached(_requirements(known), self._matches):
                known += self._leading_to(dead_end)
        return _Blame(_parents(edge for edges in blamed.values() for edge in edges), blame.conflict, nogood)

    def _admits_new_release(self, nogood: Nogood, dependencies: Sequence[Requirement]) -> bool:
        """Whether a requirement now gets a release, such as a pre-release, that the failed branch was never offered."""
        for identifier in nogood.exhausted:
            added = DeadEnd(identifier, (), frozenset()).narrowed(dependencies).requirements
            if requirements := [*_requirements(self._edges_to(identifier)), *added]:
                best = next(self._matches(requirements, ()), None)
                if best and is_opt_in(best) and best not in self._ruled_out:
                    return True
        return False

    # Blame.

    def _latest_culprit(self) -> Candidate | None:
        blame = self._blame_for(*next(reversed(self._rejected.items())))
        return next((choice for choice in reversed(self._trail) if choice in blame.choices), None)

    def _blame_for(self, candidate: Candidate, reason: _Blame | _Criterion) -> _Blame:
        """A criterion has no candidate left, now that its last requirement, which is the candidate's, was added."""
        if isinstance(reason, _Blame):
            return reason
        *_, newest = reason.information
        identifier = identify(newest.requirement)
        others = [edge for edge in self._edges_to(identifier, reason) if edge is not newest]
        essential = self._minimal_edges([newest, *others], set(reason.incompatibilities), keep_first=True)
        failed = [excluded for excluded in reason.incompatibilities if _admits(essential, excluded)]
        nogood = Nogood([DeadEnd(identifier, (), frozenset(failed))])
        nogood = nogood.given(self._provider.dependencies_of(candidate), self._matches)
        own = _Blame(_parents(essential) - {candidate}, [*essential[1:], newest], nogood)
        return _joined([*(self._ruled_out[excluded] for excluded in failed), own]) if failed else own

    def _minimal_edges(self, edges: list[Edge], known: set[Candidate], *, keep_first: bool = False) -> list[Edge]:
        """Drop requirements, latest first, for as long as the rest admit only `known` candidates."""
        kept, identifier = list(edges), identify(edges[0].requirement)
        for edge in reversed(edges[1:] if keep_first else edges):
            rest = [other for other in kept if other is not edge]
            if rest and identify(rest[0].requirement) == identifier and not edge.requirement.direct:
                admits_more = not edge.requirement.is_open and any(self._matches(_requirements(rest), known))
                kept = kept if admits_more else rest
        return kept

    def _leading_to(self, dead_end: DeadEnd) -> list[Edge]:
        """Return the earliest requirements that suffice to reach a dead end."""
        kept = self._edges_to(dead_end.identifier)
        for edge in reversed(kept):
            rest = [other for other in kept if other is not edge]
            kept = rest if dead_end.is_reached(_requirements(rest), self._matches) else kept
        return kept

    def _since(self, choice: Candidate) -> frozenset[Candidate]:
        choices = list(self._trail)
        return frozenset(choices[choices.index(choice) :])


def _requirements(edges: Iterable[Edge]) -> list[Requirement]:
    return [edge.requirement for edge in edges]


def _parents(edges: Iterable[Edge]) -> frozenset[Candidate]:
    return frozenset(edge.parent for edge in edges if edge.parent)


def _admits(edges: Iterable[Edge], candidate: Candidate) -> bool:
    return all(edge.requirement.accepts(candidate) for edge in edges)


def _joined(blames: Sequence[_Blame]) -> _Blame:
    choices = frozenset().union(*(blame.choices for blame in blames))
    nogoods = [blame.nogood for blame in reversed(blames) if blame.nogood]
    nogood = joined(nogoods) if len(nogoods) == len(blames) else None
    return _Blame(choices, next(blame.conflict for blame in blames if blame.conflict), nogood)
