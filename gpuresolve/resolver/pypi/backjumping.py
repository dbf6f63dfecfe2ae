"""resolvelib's loop, with backjumping that goes straight to the choices behind a conflict.

resolvelib's own steps back through unrelated packages, and cannot finish RAPIDS. The methods replaced here are private
to it, which is why its minor version is pinned.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from resolvelib.resolvers import Criterion, RequirementsConflicted, Resolution, ResolutionImpossible
from resolvelib.structs import State, build_iter_view

from gpuresolve.resolver.pypi.backtrack_guard import BacktrackGuard
from gpuresolve.resolver.pypi.model import Candidate, Requirement, identify
from gpuresolve.resolver.pypi.provider import MAX_ATTEMPTS, Link, Provider, Watcher

_Criterion = Criterion[Requirement, Candidate]


def decide(
    requirements: Sequence[Requirement], provider: Provider, watcher: Watcher, guard: BacktrackGuard
) -> list[Candidate]:
    """The candidates that meet all needs. Raises ResolutionImpossible, with the clash to tell the user of."""
    state = _Search(provider, watcher, guard).resolve(requirements, max_rounds=10 * MAX_ATTEMPTS)
    # What only a displaced choice needed is still in the state.
    used: dict[str, Candidate] = {}
    pending = list(requirements)
    for requirement in pending:
        if (name := identify(requirement)) not in used:
            used[name] = state.mapping[name]
            pending += provider.get_dependencies(used[name])
    guard.check_solution(used, pending)
    return list(used.values())


class _Blame(NamedTuple):
    #: Choices that no solution can hold together.
    choices: frozenset[Candidate]
    #: The first clash on the way to that finding. It concerns the newest releases.
    clash: Sequence[Link]


class _Search(Resolution[Requirement, Candidate, str]):
    def __init__(self, provider: Provider, watcher: Watcher, guard: BacktrackGuard) -> None:
        super().__init__(provider, watcher)
        self._optimistic_backjumping_ratio = 0
        self._provider, self._guard = provider, guard
        #: Each choice so far, with the state before it.
        self._trail: dict[Candidate, State[Requirement, Candidate, str]] = {}
        #: Why each candidate that a backjump ruled out cannot be used.
        self._ruled_out: dict[Candidate, _Blame] = {}
        self._displaced: set[str] = set()
        self._failure = _Blame(frozenset(), ())
        self._met: dict[str, tuple[object, object, bool]] = {}
        self._ranked: dict[str, tuple[object, Any]] = {}

    def _push_new_state(self) -> None:
        """The trail keeps the history."""

    def _attempt_to_pin_criterion(self, name: str) -> list[_Criterion]:
        criteria = self.state.criteria
        before = State(self.state.mapping.copy(), criteria.copy(), [])
        self._provider.note_pins(before.mapping)
        links, excluded = self._links(name, criteria[name]), criteria[name].incompatibilities
        # A choice that was displaced is not made again, or two packages could displace each other for ever.
        displaced = (
            [candidate for candidate in self._trail if identify(candidate) == name] if name in self._displaced else []
        )
        candidates = build_iter_view(self._provider.matches(_requirements(links), {*excluded, *displaced}))
        criteria[name] = Criterion(candidates, criteria[name].information, excluded)
        clashes = super()._attempt_to_pin_criterion(name)
        if candidates and not clashes:
            self._trail[self.state.mapping[name]] = before
            self._guard.check_choice(self.state.mapping[name], _requirements(links))
            return []
        blames = [*(self._ruled_out[candidate] for candidate in excluded), *map(self._blame_for_clash, clashes)]
        blames += [_Blame(self._since(candidate), ()) for candidate in displaced]
        needed = self._essential(links, {*excluded, *displaced, *candidates})
        choices, clash = _joined([*blames, _Blame(_parents(needed), needed)])
        self._failure = _Blame(choices.intersection(self._trail), clash)
        return clashes or [criteria[name]]

    def _get_updated_criteria(self, candidate: Candidate) -> dict[str, _Criterion]:
        try:
            return super()._get_updated_criteria(candidate)
        except RequirementsConflicted as conflict:
            self._guard.note_failure(candidate, list(conflict.criterion.information))
            raise

    def _backjump(self, causes: list[Link]) -> bool:
        """Return to just before the latest choice that is to blame, and rule that choice out."""
        blame = self._failure
        while self._trail:
            choice, before = self._trail.popitem()
            if choice in blame.choices:
                self._guard.note_failure(choice, blame.clash)
                self._ruled_out[choice] = _Blame(blame.choices - {choice}, blame.clash)
                old = before.criteria[identify(choice)]
                excluded = [*old.incompatibilities, choice]
                before.criteria[identify(choice)] = Criterion(old.candidates, old.information, excluded)
                self._states[-1] = before
                self._provider.note_backjump(identify(choice))
                return True
        raise ResolutionImpossible(list(blame.clash))

    def _remove_information_from_criteria(self, criteria: dict[str, _Criterion], parents: Collection[str]) -> None:
        """A choice that a later need displaces loses its place along with its own needs."""
        super()._remove_information_from_criteria(criteria, parents)
        for name in parents:
            self.state.mapping.pop(name, None)
            self._displaced.add(name)

    def _links(self, name: str, criterion: _Criterion) -> list[Link]:
        """`name[extra]` is also bound by the needs on `name`."""
        base = self.state.criteria.get(name.partition("[")[0]) if "[" in name else None
        return [*criterion.information, *(base.information if base else ())]

    def _blame_for_clash(self, criterion: _Criterion) -> _Blame:
        """`criterion` has no candidate left, now that its last need has been added."""
        *_, newest = criterion.information
        others = [link for link in self._links(identify(newest.requirement), criterion) if link is not newest]
        needed = self._essential([newest, *others], set(criterion.incompatibilities), keep_first=True)
        relevant = [
            candidate
            for candidate in criterion.incompatibilities
            if all(link.requirement.accepts(candidate) for link in needed)
        ]
        own = _Blame(_parents(needed), [*needed[1:], newest])
        return _joined([*(self._ruled_out[candidate] for candidate in relevant), own])

    def _essential(self, links: list[Link], known: set[Candidate], *, keep_first: bool = False) -> list[Link]:
        """As few of the needs, and as early ones, as still admit nothing beyond the `known` candidates."""
        kept, node = list(links), identify(links[0].requirement)
        for link in reversed(links[1:] if keep_first else links):
            rest = [other for other in kept if other is not link]
            if rest and identify(rest[0].requirement) == node and not link.requirement.direct:
                admits_more = not link.requirement.is_open and next(
                    self._provider.matches(_requirements(rest), known)(), None
                )
                kept = kept if admits_more else rest
        return kept

    def _since(self, choice: Candidate) -> frozenset[Candidate]:
        choices = list(self._trail)
        return frozenset(choices[choices.index(choice) :])

    # Every round asks about every package. A criterion is replaced when it changes, so an answer holds until then.

    def _is_current_pin_satisfying(self, name: str, criterion: _Criterion) -> bool:
        pin, known = self._states[-1].mapping.get(name), self._met.get(name)
        if known is None or known[0] is not criterion or known[1] is not pin:
            is_met = not criterion.information or super()._is_current_pin_satisfying(name, criterion)
            known = self._met[name] = criterion, pin, is_met
        return known[2]

    def _get_preference(self, name: str) -> Any:
        criterion, known = self._states[-1].criteria[name], self._ranked.get(name)
        if known is None or known[0] is not criterion:
            known = self._ranked[name] = criterion, super()._get_preference(name)
        return known[1]


def _requirements(links: Iterable[Link]) -> list[Requirement]:
    return [link.requirement for link in links]


def _parents(links: Iterable[Link]) -> frozenset[Candidate]:
    return frozenset(link.parent for link in links if link.parent)


def _joined(blames: Sequence[_Blame]) -> _Blame:
    choices = frozenset().union(*(blame.choices for blame in blames))
    return _Blame(choices, next(blame.clash for blame in blames if blame.clash))
