"""An environment has one GPU runtime, so a request is solved once for each runtime and the solutions are ranked."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field
from datetime import datetime, timedelta
from typing import Any, Protocol, TypeVar

from gpuresolve.compat.fit import incompatibilities_of, is_native
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.request import Request
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.graphs import reachable

ForkT = TypeVar("ForkT")
SolutionT = TypeVar("SolutionT")

#: How far back a package may be taken for the sake of the GPU code of one that also works on the CPU.
_LONGEST_STEP_BACK = timedelta(days=548)


def is_years_older(older: datetime, newer: datetime) -> bool:
    return newer - older > _LONGEST_STEP_BACK


@dataclass(frozen=True)
class Score:
    """How good a solution is. Each part counts only where all the parts above it are equal."""

    #: How many installed or locked packages it disturbs. Fewer is better.
    changes: int
    #: How many local libraries it uses, under `--local prefer`.
    local: int
    #: The versions of the requested packages by their position in the request, dependents before dependencies.
    roots: Mapping[int, Any]
    #: The versions of the GPU frameworks, whether requested or not.
    frameworks: Mapping[str, Any]
    #: Every GPU gets machine code, so the driver compiles no PTX.
    native: bool
    #: Some dependency is a local library, under `--local prefer`.
    local_dependency: bool = False
    #: How many packages lose their GPU code and run on the CPU. Fewer beats newer, unless that costs years.
    cpu_fallbacks: int = 0
    #: When the requested packages and the frameworks were released.
    released: Mapping[str, datetime] = field(default_factory=dict)

    def beats(self, best: "Score") -> bool:
        """Whether this score is better. Only the packages that both solutions have are compared."""

        def parts(score: Score) -> tuple[object, ...]:
            roots = [score.roots[position] for position in best.roots if position in self.roots]
            frameworks = [score.frameworks[name] for name in best.frameworks if name in self.frameworks]
            return -score.changes, score.local, roots, frameworks, score.native, score.local_dependency

        if self.changes == best.changes and self.cpu_fallbacks != best.cpu_fallbacks:
            fewer, more = sorted((self, best), key=lambda score: score.cpu_fallbacks)
            shared = fewer.released.keys() & more.released.keys()
            if not any(is_years_older(fewer.released[name], more.released[name]) for name in shared):
                return fewer is self
        return parts(self) > parts(best)


class Comparable(Protocol):
    def beats(self, best: Any) -> bool: ...


def ranked(
    forks: Iterable[ForkT],
    solve: Callable[[ForkT], SolutionT | None],
    score: Callable[[SolutionT], Comparable],
    may_beat: Callable[[ForkT, SolutionT], bool],
) -> Iterator[SolutionT]:
    """The solutions of the forks, one fork for each runtime, best first. The earlier fork wins a tie.

    Solving is slow, so a fork is put off for as long as `may_beat` says that it cannot beat the best solution in hand.
    """
    solutions: list[SolutionT] = []
    while True:
        deferred = []
        for fork in forks:
            if solutions and not may_beat(fork, solutions[0]):
                deferred.append(fork)
            elif solution := solve(fork):
                beaten = (place for place, earlier in enumerate(solutions) if score(solution).beats(score(earlier)))
                solutions.insert(next(beaten, len(solutions)), solution)
        if not solutions:
            return
        yield solutions.pop(0)
        forks = deferred


def runnable(runtimes: Iterable[Runtime], request: Request, rules: Rules) -> list[Runtime]:
    """The runtimes that every target can run."""
    return [
        runtime
        for runtime in runtimes
        if not any(incompatibilities_of(Build(runtime), target, rules) for target in request.targets)
    ]


def dependencies_of(name: str, direct: Callable[[str], Iterable[str]]) -> set[str]:
    """Everything that a package depends on, directly or not. It tells dependents from their dependencies."""
    return set(reachable([name], direct)[1:])


def lacks_most_dependencies(dependencies: Iterable[str], of_newest: set[str]) -> bool:
    """Whether an old release has under half of the newest one's dependencies. It is then hardly the same package."""
    return 2 * len(of_newest.intersection(dependencies)) < len(of_newest)


def all_native(builds: Iterable[Build | None], request: Request, rules: Rules) -> bool:
    return all(is_native(build, target, rules) for build in builds if build for target in request.targets)
