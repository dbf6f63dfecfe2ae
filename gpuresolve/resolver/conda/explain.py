"""Why a package got the build that it did, and not a newer one."""

from collections.abc import Iterator

from rattler import MatchSpec, RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, name_of
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Plan
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities, UnmetDependency, without_cpu_twins
from gpuresolve.resolver.conda.refusal import telling
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.conda.specs import CondaSpec, translate
from gpuresolve.resolver.explanation import Explanation, describe_build
from gpuresolve.resolver.pypi.explain import Outranked
from gpuresolve.resolver.wording import Rejection, sentences


def chosen_name(word: str, solution: Solution, solver: Solver) -> str | None:
    """The conda package in the solution that a user's word means."""
    rules = solver.candidates.session.rules
    roots = (item for item in translate(word, rules) if isinstance(item, CondaSpec))
    names = [name_in(str(root.spec(solution.runtime, rules))) for root in roots]
    kin = [name for name in sorted(solution.records) if solver.judge.key(name) == word]
    # `jax` is only Python, and `jaxlib` is what differs between builds.
    meant = sorted(names, key=lambda name: name not in solver.judge.builds.names)
    return next((name for name in (*meant, word.lower(), *kin) if name in solution.records), None)


def explain_choice(name: str, solution: Solution, solver: Solver, plan: Plan) -> Explanation:
    package = next(package for package in plan.packages if package.name == name and package.record is not None)
    why = [f"You asked for {root.typed}." for root in solver.candidates.roots if root.name == name]
    why += [f"{other} {solution.records[other].version} needs {spec}." for other, spec in _needs(name, solution)][:3]
    why += ["It is installed already."] if package.kept else []
    rejected = sentences(_Rivals(solution, solver).rejections(solution.records[name]))
    return Explanation(package, plan, (*why, *describe_build(package)), tuple(rejected))


def passed_over(solution: Solution, solver: Solver) -> Iterator[str]:
    """Notes on the GPU packages asked for whose newest release would not run on the target."""
    rivals, judge = _Rivals(solution, solver), solver.judge
    for record in solver.asked(solution):
        library = judge.builds.library(name_of(record))
        if library and solution.runtime != CPU and not (library.follows and judge.is_asked(library.follows)):
            blocked = [one for one in rivals.rejections(record) if one.reason.blocker]
            yield from (line.message.removesuffix(".") for line in sentences(telling(blocked), 2))


def _needs(name: str, solution: Solution) -> list[tuple[str, str]]:
    """Who depends on a package, and how."""
    records = sorted(solution.records.items())
    return [(other, spec) for other, record in records for spec in record.depends if name_in(spec) == name]


class _Rivals:
    def __init__(self, solution: Solution, solver: Solver) -> None:
        self._solution, self._solver = solution, solver
        self._anywhere = Incompatibilities(solver, solver.broad_runtime())
        self._here = Incompatibilities(solver, solution.runtime)

    def rejections(self, chosen: RepoDataRecord) -> list[Rejection]:
        """Of every newer release, and of the same release for a newer runtime."""
        records = self._solver.candidates.records(name_of(chosen))
        newer = (record for record in records if self._standing(record) > self._standing(chosen))
        return without_cpu_twins([rejection for record in newer for rejection in self._against(record)])

    def _standing(self, record: RepoDataRecord) -> tuple[object, ...]:
        build = self._solver.judge.builds.of(record)
        return record.version, build.runtime.line.release if build and build.runtime else ()

    def _against(self, record: RepoDataRecord) -> list[Rejection]:
        name, rules = name_of(record), self._solver.candidates.session.rules
        for root in self._solver.candidates.roots:
            if root.name == name and not root.spec(self._solution.runtime, rules).matches(record):
                return [self._here.rejection(record, Outranked("are", f"outside {root.typed}"))]
        if found := self._anywhere.against(record):
            if self._solver.judge.key(found[0].package) == self._solver.judge.key(name):
                return [self._here.rejection(record, one.reason) for one in found]
            first = sentences(telling(found), 1)[0].message.removesuffix(".")
            return [self._here.rejection(record, UnmetDependency(found[0].package, f"{found[0].package}, and {first}"))]
        return [self._here.rejection(record, Outranked("are", self._outranked(record)))]

    def _outranked(self, record: RepoDataRecord) -> str:
        name, solution = name_of(record), self._solution
        if self._here.against(record):
            return f"not for {solution.runtime.title}, which the rest of the plan uses"
        if self._solver.candidates.stand_ins.library(solution.records[name]):
            return "passed over for the local library"
        if name in self._solver.candidates.installed and not self._solver.candidates.session.settings.upgrade:
            return "newer than what is installed, which stays without --upgrade"
        for other, spec in _needs(name, solution):
            if not MatchSpec(spec).matches(record) and self._solver.judge.key(other) != self._solver.judge.key(name):
                return f"outside {spec}, which {other} {solution.records[other].version} needs"
        return "at odds with the dependencies of the other packages"
