"""Finds the solution that is nearest to some pins, within one runtime and one Python.

Each freed pin becomes a lower bound, and one solve takes the lowest release of each.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rattler import MatchSpec, RepoDataRecord, Version

from gpuresolve.fetch.conda.records import name_in, version_of
from gpuresolve.model.build import Runtime
from gpuresolve.requirements.conda_specs import CondaSpec
from gpuresolve.resolver.conda.solver import Solution, Solver
from gpuresolve.resolver.relaxing import Cost, nearest_first, with_least_change


class Nearest(NamedTuple):
    solution: Solution
    moved: Collection[str]
    cost: Cost


class NearestSearch:
    def __init__(self, solver: Solver, runtime: Runtime, pins: Sequence[CondaSpec]) -> None:
        """A pin takes the place of the solver's root of the same name, if there is one."""
        self._solver, self._candidates, self._runtime, self._pins = solver, solver.candidates, runtime, pins
        #: By name, the builds within each pin that the targets can run.
        self._within = {pin.name: self._usable(self._candidates.in_any_build(pin)) for pin in pins}

    def best(self) -> Nearest | None:
        first = self._freeing({pin.name for pin in self._pins})
        return first and with_least_change(first, self._clashes, self._freeing)

    def _freeing(self, names: Collection[str]) -> Nearest | None:
        specs = {pin.name: replace(pin, rest="") if pin.name in names else pin.without_build() for pin in self._pins}
        roots = [specs.get(root.name, root) for root in self._candidates.roots]
        roots += (spec for spec in specs.values() if spec not in roots)
        solution = self._solver.solve(self._runtime, roots)
        if solution and names:
            floors = {pin.name: floor for pin in self._pins if pin.name in names and (floor := self._floor(pin))}
            newest = solution.records
            # A pin that is too new for the others must go down to where it does solve.
            lowered = {name: min(floors[name], newest[name].version) for name in floors.keys() & newest}
            lowest = self._lowest(roots, floors) or self._lowest(roots, lowered)
            solution = lowest and Solution(self._runtime, newest | lowest.records)
        if solution is None:
            return None
        moved = [(pin, record) for pin in self._pins if (record := solution.outside(pin))]
        steps = sum(self._candidates.pin(pin).distance(version_of(record)) for pin, record in moved)
        return Nearest(solution, {pin.name for pin, _ in moved}, Cost(0, len(moved), steps))

    def _lowest(self, roots: Sequence[CondaSpec], floors: Mapping[str, Version]) -> Solution | None:
        """Of Python and the toolkit, the lowest is not wanted."""
        others = (root for root in roots if root.name != "python" and not root.is_toolkit(self._candidates.rules))
        bounded = [replace(root, rest=f" >={floors[root.name]}") if root.name in floors else root for root in others]
        return self._solver.solve(self._runtime, bounded, strategy="lowest-direct")

    def _floor(self, pin: CondaSpec) -> Version | None:
        """The oldest usable release within the pin. If there is none, the nearest."""
        if within := self._within[pin.name]:
            return min(record.version for record in within)
        records = self._candidates.records(pin.name)
        usable = {version_of(record): record.version for record in self._usable(records)}
        finals = {version for version in usable if not version.is_prerelease} or set(usable)
        order = nearest_first(map(version_of, records), self._candidates.pin(pin).origin)
        return next((usable[version] for version in order if version in finals), None)

    def _clashes(self, outcome: Nearest) -> dict[str, set[str]]:
        """Two pins clash if a build within one accepts no build within the other."""
        within = {name: records for name, records in self._within.items() if records}
        clashes: dict[str, set[str]] = {name: set() for name in within}
        for name in within if outcome.moved else ():
            record = within[name][-1] if name in outcome.moved else outcome.solution.records.get(name, within[name][-1])
            for text in (*record.depends, *record.constrains):
                if (other := name_in(text)) in within and not any(map(MatchSpec(text).matches, within[other])):
                    clashes[name].add(other)
                    clashes[other].add(name)
        return clashes

    def _usable(self, records: Sequence[RepoDataRecord]) -> list[RepoDataRecord]:
        return [record for record in records if not self._solver.decisions.rejections(record, self._runtime)]
