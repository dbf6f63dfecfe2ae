"""Drives a back end from a request to a plan, an explanation or a refusal."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from gpuresolve.model.plan import Plan
from gpuresolve.resolver.explanation import Choice, Explanation
from gpuresolve.util.errors import BadInput, GpuresolveError, Refusal
from gpuresolve.util.schema import did_you_mean

SolutionT = TypeVar("SolutionT")


class Answer(NamedTuple):
    plan: Plan
    #: Given a package, library or stack name, says how its package was chosen. None if the plan lacks it.
    choice: Callable[[str], Choice | None]


class Backend(Protocol[SolutionT]):
    """One package format's solver, set up for one request."""

    def solutions(self) -> Iterator[SolutionT]:
        """The solutions, best first as `ranking.ranked` sorts them."""

    def complete(self, solution: SolutionT) -> Answer:
        """Makes a plan of a solution. It may raise Refusal, and then the next solution is tried."""

    def refusal(self) -> GpuresolveError:
        """Says why there was no solution."""


def solve(backend: Backend[SolutionT]) -> Answer:
    """The best solution that can be completed. If none can, the best one's refusal is raised."""
    refusals = []
    for solution in backend.solutions():
        try:
            return backend.complete(solution)
        except Refusal as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else backend.refusal()


def explain(name: str, answer: Answer) -> Explanation:
    if choice := answer.choice(name):
        return choice.explanation(answer.plan)
    names = [package.name for package in answer.plan.packages]
    raise BadInput(f"{name} is not in the plan{did_you_mean(name, names)}")
