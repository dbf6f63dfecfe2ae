"""Checks, before an install, that the local libraries in a plan are what they were when it was made."""

import os
from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuresolve.compat.mpi import describe_mpi
from gpuresolve.compat.policy import Policy
from gpuresolve.compat.stand_in import (
    describe,
    installs_of,
    is_on_every_target,
    local_incompatibilities,
    serves,
    version_for,
)
from gpuresolve.host.detect.machine import HostDetector
from gpuresolve.host.targets import choose_targets
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import LAYOUTS, distribution_for, is_whole_toolkit, layouts_of, stem_of, title_of
from gpuresolve.rules.mpi import MPIS
from gpuresolve.util.errors import Cause, Refusal
from gpuresolve.util.reporter import Reporter


def verify(plan: Plan, detector: HostDetector) -> None:
    """Raise Refusal unless each local library is still there, can stand in for its package, and fits the targets.

    No module need be loaded for this. A library that was updated in place is taken, with a note.
    """
    relied_on = [(package, package.local) for package in plan.packages if package.local]
    here = detector.library_finder().find_with(library for _, library in relied_on) if relied_on else ()
    causes = [cause for package, library in relied_on for cause in _check(package, library, here, plan, detector)]
    causes += _mixed_toolkits(plan, detector.rules)
    if causes:
        remedy = Cause("local", "Resolve again on this machine, or with --local never to use downloads alone.")
        raise Refusal("the local libraries that this plan relies on do not suit this machine", [*causes, remedy])


def _check(
    package: Package, recorded: LocalLibrary, here: Sequence[LocalLibrary], plan: Plan, detector: HostDetector
) -> Iterator[Cause]:
    rules = detector.rules
    is_mpi = recorded.name in rules[MPIS]
    subject = describe_mpi(recorded, rules) if is_mpi else describe(recorded, rules)
    current = _current_state(recorded, here, rules)
    if current is None and detector.settings.target and is_on_every_target(recorded, choose_targets(detector), rules):
        detector.reporter.note(f"{subject} is not on this machine; the environment will work on the target")
        return
    missing = next((path for path in (recorded.path, *recorded.files) if not os.path.exists(path)), None)
    if current is None or missing:
        what = "is missing" if missing == recorded.path else f"lacks {missing}" if missing else "is no longer usable"
        yield Cause("local-missing", f"{package.name} relies on {subject}, which {what}.", package.name)
        return
    if is_mpi:
        return  # Releases with one soname share an ABI, and an MPI has no GPU code to judge.
    pin = SpecifierSet(f"=={Version(package.version).public}")
    stands_in = serves(current, recorded.build.runtime) and version_for(current, pin, rules[LAYOUTS][current.name])
    reasons = local_incompatibilities(current, plan.targets, rules)
    decision = Policy(rules, plan.allowed).decide(package.name, current.name, reasons, requested=package.requested)
    if not stands_in or (current.version != recorded.version and _stems(current) != _stems(recorded)):
        runtime = current.build.runtime
        now = f"{current.version} for {runtime.line.title if runtime else 'an unknown runtime'}"
        yield Cause("local-changed", f"{package.name} relies on {subject}, which is now {now}.", package.name)
    elif decision.is_rejected:
        reason = decision.incompatibilities[0]
        yield Cause(reason.code, f"{reason.about(describe(current, rules))}.", package.name)
    elif current.version != recorded.version:
        detector.reporter.note(f"{subject} is now {current.version}, which also fits")
    if is_whole_toolkit(package.name, rules):
        _warn_of_gaps(current, rules, detector.reporter)


def _stems(library: LocalLibrary) -> set[str]:
    return set(map(stem_of, library.files))


def _current_state(recorded: LocalLibrary, here: Sequence[LocalLibrary], rules: Rules) -> LocalLibrary | None:
    is_known = recorded.name in rules[LAYOUTS] or recorded.name in rules[MPIS]
    libraries = installs_of(here, recorded.name, rules) if is_known else ()
    path = os.path.realpath(recorded.path)
    return next((library for library in libraries if os.path.realpath(library.path) == path), None)


def _warn_of_gaps(toolkit: LocalLibrary, rules: Rules, reporter: Reporter) -> None:
    stems = _stems(toolkit)
    gaps = [title_of(key, rules) for key, layout in layouts_of(toolkit.name, rules).items() if layout.stem not in stems]
    if gaps:
        reporter.warn(f"the local {describe(toolkit, rules)} has no {', '.join(gaps)}")


def _mixed_toolkits(plan: Plan, rules: Rules) -> Iterator[Cause]:
    """A part that links nvJitLink needs one that is not older than its own toolkit."""
    real = {p.name: p.local.version if p.local else p.version for p in plan.packages if p.source != "conda"}
    for package in plan.packages:
        library = package.local
        layout = rules[LAYOUTS].get(library.name) if library else None
        if not (library and layout and layout.part and (runtime := library.build.runtime) and runtime.release):
            continue
        for key in (key for key in layout.needs if rules[LIBRARIES][key].role == "compiler"):
            has = real.get(distribution_for(key, runtime.release[0], rules) or "")
            if has and Version(has).release[:2] < runtime.release:
                needs = f"{title_of(key, rules)} {runtime.number} or newer"
                yield Cause("mixed-builds", f"{describe(library, rules)} needs {needs}, not {has}.", package.name)
