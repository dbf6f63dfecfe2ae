"""Splits targets into the fewest groups that one environment each can serve."""

from collections.abc import Callable, Sequence

from gpuresolve.commands.targets import by_platform
from gpuresolve.model.plan import Plan
from gpuresolve.model.target import Target
from gpuresolve.util.errors import Refusal

Group = tuple[Target, ...]


def fewest_environments(targets: Sequence[Target], solve: Callable[[Group], Plan]) -> list[Plan]:
    """A plan for each group. If a target cannot be served even alone, its refusal is raised."""
    return [plan for group in by_platform(targets) for plan in _Search(group, solve).run()]


class _Search:
    def __init__(self, targets: Sequence[Target], solve: Callable[[Group], Plan]) -> None:
        self._targets, self._solve = targets, solve
        self._plans: dict[frozenset[Target], Plan] = {}
        self._refused: list[frozenset[Target]] = []

    def run(self) -> list[Plan]:
        everything = frozenset(self._targets)
        if len(everything) > 1 and self._can_share(everything):
            return [self._plans[everything]]
        for target in self._targets:
            self._plans[frozenset([target])] = self._solve((target,))
        # A target that could join either group joins the first, so the newest GPUs, with the newest builds, lead.
        order = sorted(
            self._targets, key=lambda t: (min(t.sm, default=0), t.cuda.release if t.cuda else ()), reverse=True
        )
        attempts = (self._assign(order, [], limit) for limit in range(1, len(order) + 1))
        return [self._plans[group] for group in next(filter(None, attempts))]

    def _assign(
        self, left: Sequence[Target], groups: list[frozenset[Target]], limit: int
    ) -> list[frozenset[Target]] | None:
        if not left:
            return groups
        for position, group in enumerate([*groups, frozenset[Target]()][:limit]):
            joined = group | {left[0]}
            if self._can_share(joined) and (
                assignment := self._assign(left[1:], [*groups[:position], joined, *groups[position + 1 :]], limit)
            ):
                return assignment
        return None

    def _can_share(self, group: frozenset[Target]) -> bool:
        """Whether one environment serves the group. A superset of a refused group is refused without a solve."""
        if group not in self._plans and not any(refused <= group for refused in self._refused):
            try:
                self._plans[group] = self._solve(tuple(target for target in self._targets if target in group))
            except Refusal:
                self._refused.append(group)
        return group in self._plans
