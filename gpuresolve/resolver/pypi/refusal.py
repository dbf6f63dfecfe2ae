"""Works out from failed solves what to tell the user."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement as PackagingRequirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import kinds_in
from gpuresolve.resolver.pypi.candidates import exclusions, missing_locally, survey, title_of, unfit_installed
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, FilesRequirement, Requirement, UnsupportedLibrary
from gpuresolve.resolver.pypi.names import extras_of, rule_requirement
from gpuresolve.resolver.pypi.provider import Link
from gpuresolve.resolver.pypi.solver import Failure, Solver
from gpuresolve.resolver.pypi.torch_extensions import TorchRequirement, mismatch
from gpuresolve.resolver.refusal import MAX_LINES, Unsolvable, nearest_releases, unsupported, with_runtime
from gpuresolve.resolver.wording import Exclusion, sentences
from gpuresolve.rules.libraries import LIBRARIES, STACKS
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.errors import Cause, Fault
from gpuresolve.util.schema import did_you_mean
from gpuresolve.util.wording import listed

_SAME_FILES = "write the same files, so an environment can hold only one"


@dataclass
class _Diagnosis:
    """Why the solve in one runtime failed."""

    headline: str
    causes: list[Cause]
    incompatibilities: list[Incompatibility] = field(default_factory=list)
    #: The requirement that nothing meets, when that is the whole trouble.
    blocked: Requirement | None = None

    @property
    def is_about_runtime(self) -> bool:
        return bool(self.incompatibilities) and self.incompatibilities[0].code == "wrong-runtime"


def refuse_unfit(failures: Sequence[Failure]) -> Unsolvable | None:
    """The refusal for the first thing asked for that has no usable build."""
    for requirement in failures[0].solver.root_requirements.asked:
        if refusal := _unfit_alone(requirement, failures):
            refusal.culprits = (canonicalize_name(requirement.name),)
            return refusal
    return None


def refuse(failures: Sequence[Failure]) -> Unsolvable:
    if refusal := refuse_unfit(failures):
        return refusal
    solver = failures[0].solver
    diagnoses = [(failure.solver.fork.runtime, _diagnose(failure)) for failure in failures]
    telling = [pair for pair in diagnoses if not pair[1].is_about_runtime]
    reasons = [reason for _, diagnosis in diagnoses for reason in diagnosis.incompatibilities]
    main = (telling or diagnoses)[0]
    headline, causes = main[1].headline, main[1].causes
    if len(diagnoses) == 1 or (telling and solver.fork.on_cpu):
        return Unsolvable(headline, causes[: MAX_LINES + 1], reasons)
    if not telling:
        both = [diagnosis for _, diagnosis in diagnoses[:2]]
        return Unsolvable(_divided(both, solver.catalog) or headline, list(dict.fromkeys(map(_bound, both))), reasons)
    earlier = [pair for pair in diagnoses[: diagnoses.index(main)] if pair[1].headline != headline]
    return Unsolvable(headline, _by_runtime([earlier[0], main]) if earlier else causes[:MAX_LINES], reasons)


def _unfit_alone(parsed: PackagingRequirement, failures: Sequence[Failure]) -> Unsolvable | None:
    """The refusal for something asked for that has no usable build, whatever else is wanted."""
    solver = failures[0].solver
    catalog, name = solver.catalog, canonicalize_name(parsed.name)
    mapped = [(failure.solver, failure.solver.names.requirements(parsed, asked=True)) for failure in failures]
    if any(all(attempt.best(requirement) for requirement in requirements) for attempt, requirements in mapped):
        return None
    builds = survey(parsed, solver)
    first = mapped[0][1][0]
    if any(not candidate.incompatibilities and (not first.runtime or first.accepts(candidate)) for candidate in builds):
        return None
    subject = f"{title_of(name, catalog)} {parsed.specifier}".strip()
    matching = [
        candidate
        for candidate in builds
        if not first.runtime or not candidate.runtime or first.runtime.agrees(candidate.runtime)
    ]
    has_several_vendors = len(kinds_in(catalog.request.targets)) > 1
    if has_several_vendors:
        # If a build suits one vendor's GPUs, what stops the other builds on those GPUs is beside the point.
        matching = [candidate for candidate in matching if _fails_only_on_runtime(candidate)] or matching
    diagnosis = _nothing_fits(subject, first, matching, solver)
    if has_several_vendors and diagnosis.is_about_runtime:
        diagnosis.causes = [
            Cause("wrong-runtime", "A build is for CUDA or for ROCm, and these targets need both.", name)
        ]
    everything = survey(PackagingRequirement(name), solver) if parsed.specifier else builds
    if not matching and everything and not first.incompatibility:
        diagnosis.causes.insert(0, _on_offer(title_of(name, catalog), builds, everything))
    nearest: dict[str, list[Version]] = {name: versions} if (versions := _nearest(parsed.specifier, everything)) else {}
    return Unsolvable(diagnosis.headline, diagnosis.causes, diagnosis.incompatibilities, nearest)


def _fails_only_on_runtime(candidate: Candidate) -> bool:
    return {reason.code for reason in candidate.incompatibilities} == {"wrong-runtime"}


def _nothing_fits(subject: str, requirement: Requirement, builds: Sequence[Candidate], solver: Solver) -> _Diagnosis:
    catalog = solver.catalog
    against = exclusions([_in_any_python(candidate, solver) for candidate in builds], catalog)
    if (reason := requirement.incompatibility) and not against:
        against = [Exclusion(requirement.display_name, requirement.asked or "", Version("0"), None, reason)]
    causes = sentences(against, MAX_LINES - 1)
    if blamed := unsupported(subject, against, catalog.request.targets):
        headline = blamed
    elif against or any(catalog.releases(requirement.name, solver.fork.wanted)):
        headline = f"no usable release of {subject}"
    else:
        known = [*catalog.session.rules[STACKS], *catalog.session.rules[LIBRARIES]]
        hint = "" if requirement.name in known else did_you_mean(requirement.name, known)
        headline = f"no package named {requirement.name} was found{hint}"
    reasons = [exclusion.reason for exclusion in sorted(against, key=lambda exclusion: exclusion.version, reverse=True)]
    reasons += [
        reason for candidate in builds for reason in candidate.incompatibilities if reason.code == "wrong-python"
    ]
    elsewhere = _elsewhere(requirement, solver)
    if catalog.settings.local == "only" and any(cause.code == "no-local" for cause in elsewhere):
        # That line says all there is to say about the machine's own copies.
        causes = []
    return _Diagnosis(headline, causes + elsewhere, reasons, requirement)


def _in_any_python(candidate: Candidate, solver: Solver) -> Candidate:
    """Python is not to blame for a release whose builds for other Pythons would not run on the target either."""
    library = solver.catalog.library(candidate.name)
    if library is None or [reason.code for reason in candidate.incompatibilities] != ["wrong-python"]:
        return candidate
    runtime = library.implied_runtime(candidate.name, candidate.version)
    if runtime is None:
        return candidate
    judged = solver.decisions.judged(replace(candidate, build=Build(runtime), incompatibilities=()))
    lasting = tuple(reason for reason in judged.incompatibilities if reason.code != "wrong-runtime")
    return replace(judged, incompatibilities=lasting) if lasting else candidate


def _elsewhere(requirement: Requirement, solver: Solver) -> list[Cause]:
    """What the sources that were not used might hold."""
    catalog, name = solver.catalog, requirement.name
    causes = [Cause("installed", f"T{line[1:]}.", name) for line in unfit_installed(name, solver)]
    causes += [Cause("no-local", line, name) for line in missing_locally(requirement, solver)]
    unused = [vendor.title for vendor in catalog.session.rules[VENDORS].values() if vendor.serves(name)]
    if catalog.settings.no_vendor_indexes and unused and not catalog.platform.musl:
        title = unused[-1] if solver.fork.runtime.kind == "rocm" and catalog.library_key(name) == "rocm" else unused[0]
        causes.append(Cause("vendor-off", f"{title} has other builds, but --no-vendor-indexes is set.", name))
    return causes


def _on_offer(title: str, in_range: Sequence[Candidate], everything: Sequence[Candidate]) -> Cause:
    if labels := sorted({candidate.label for candidate in in_range if candidate.label}):
        return Cause(
            "no-such-release", f"That release of {title} is on offer only as {listed(labels)}.", in_range[0].name
        )
    span = f"{everything[-1].public} to {everything[0].public}" if len(everything) > 1 else str(everything[0].public)
    return Cause("no-such-release", f"The indexes have {title} {span}.", everything[0].name)


def _nearest(wanted: SpecifierSet, everything: Sequence[Candidate]) -> list[Version]:
    """The releases that fit and lie closest to the range asked for."""
    bounds = []
    for clause in wanted:
        with contextlib.suppress(ValueError):
            bounds.append(Version(Version(clause.version.removesuffix(".*")).public))
    usable = {candidate.public for candidate in everything if not candidate.incompatibilities}
    return nearest_releases([candidate.public for candidate in everything], usable, bounds)


def _diagnose(failure: Failure) -> _Diagnosis:
    solver, links = failure.solver, failure.conflict
    catalog, (requirement, parent) = solver.catalog, links[-1]
    if requirement.incompatibility:
        return _ruled_out(requirement, parent, failure)
    if isinstance(requirement, FilesRequirement):
        return _same_files([link.parent for link in links if link.parent], failure)
    for link in links:
        if solver.best(link.requirement) is None:
            return _blocked(link, failure)
    lines = conflict_lines(links, failure)
    against = exclusions(solver.finder.survey(requirement.name, [link.requirement for link in links]), catalog)
    causes = [Cause("conflict", line, requirement.name) for line in lines]
    causes += [*_missing_symbols(links, solver), *_constraints_on(requirement.name, solver), *sentences(against, 2)]
    origins = (_origin(link.parent, failure) or requirement.name for link in links if not link.requirement.is_open)
    roots = list(dict.fromkeys(origins))
    asked = [root.name for root in solver.roots]
    roots.sort(key=lambda name: asked.index(name) if name in asked else len(asked))
    who = listed(roots) if len(roots) > 1 else "the requirements"
    headline = f"{who} disagree about {title_of(requirement.name, catalog)}"
    return _Diagnosis(headline, causes, [exclusion.reason for exclusion in against])


def conflict_lines(links: Sequence[Link], failure: Failure) -> list[str]:
    bounded = [link for link in links if not link.requirement.is_open] or links
    return list(dict.fromkeys(_who_requires(link, failure) for link in bounded))


def _missing_symbols(links: Sequence[Link], solver: Solver) -> list[Cause]:
    """What an extension would lack with the torch that the other requirements come to."""
    others = [link.requirement for link in links if not isinstance(link.requirement, TorchRequirement)]
    for requirement, parent in links:
        if isinstance(requirement, TorchRequirement) and parent and others:
            torch = next(solver.finder.matches(requirement.name, others), None)
            if reason := torch and mismatch(requirement.symbols, torch, solver.catalog):
                return [Cause(reason.code, f"{reason.about(str(parent))}.", parent.name)]
    return []


def _constraints_on(name: str, solver: Solver) -> list[Cause]:
    constraints = (parsed for parsed in solver.root_requirements.constraints if canonicalize_name(parsed.name) == name)
    return [Cause("conflict", f"A constraint asks for {parsed}.", name) for parsed in constraints]


def _blocked(link: Link, failure: Failure) -> _Diagnosis:
    solver, requirement = failure.solver, link.requirement
    builds = [
        candidate
        for candidate in solver.finder.survey(requirement.name, [requirement])
        if requirement.accepts(candidate) or candidate.build is None
    ]
    if solver.catalog.request.runtime is None:
        builds = [_without_runtime(candidate) for candidate in builds]
    subject = f"{title_of(requirement.name, solver.catalog)} {requirement.specifier}".strip()
    diagnosis = _nothing_fits(subject, requirement, builds, solver)
    if solver.catalog.library(requirement.name):
        # Older dependents may accept older releases, so what stops those can be a way out too.
        diagnosis.incompatibilities += [
            reason for candidate in solver.finder.survey(requirement.name, []) for reason in candidate.incompatibilities
        ]
    if requirement.runtime and not builds:
        diagnosis.headline = f"no usable release of {requirement}"
    needed_by = Cause("needed-by", _who_requires(link, failure), requirement.name)
    diagnosis.causes[:0] = [needed_by, *_constraints_on(requirement.name, solver)]
    return diagnosis


def _without_runtime(candidate: Candidate) -> Candidate:
    """The solve's own choice of runtime is beside the point for a build that the target cannot run anyway."""
    others = tuple(reason for reason in candidate.incompatibilities if reason.code != "wrong-runtime")
    return replace(candidate, incompatibilities=others or candidate.incompatibilities)


def _ruled_out(requirement: Requirement, parent: Candidate | None, failure: Failure) -> _Diagnosis:
    catalog, reason = failure.solver.catalog, requirement.incompatibility
    assert reason
    if reason.code == "not-cached":
        raise Fault(reason.about(str(parent)))
    if isinstance(requirement, UnsupportedLibrary):
        title = requirement.display_name
        causes = [Cause(reason.code, f"{reason.about(title)}.", requirement.asked)]
        causes += [Cause("needed-by", f"{parent} needs {title}.", parent.name)] if parent else []
    else:
        assert parent
        root = next((root.asked for root in failure.solver.roots if root.name == parent.name), None)
        title = title_of(root or parent.name, catalog)
        causes = sentences(exclusions([replace(parent, incompatibilities=(reason,))], catalog))
        causes += [] if root else [Cause("needed-by", f"{_origin(parent, failure)} needs {title}.", parent.name)]
    exclusion = Exclusion(title, title, Version("0"), None, reason)
    headline = unsupported(title, [exclusion], catalog.request.targets) or f"no usable release of {title}"
    return _Diagnosis(headline, causes, [reason], requirement)


def _same_files(claimants: Sequence[Candidate], failure: Failure) -> _Diagnosis:
    names = list(dict.fromkeys(candidate.name for candidate in claimants))
    causes = [
        Cause("same-files", _who_requires(Link(Requirement(name), failure.parents.get(name)), failure), name)
        for name in names
    ]
    return _Diagnosis(f"{listed(names)} {_SAME_FILES}", causes)


def _who_requires(link: Link, failure: Failure) -> str:
    requirement, parent = link
    if parent is None:
        if any(canonicalize_name(kept.name) == requirement.name for kept in failure.solver.root_requirements.installed):
            return f"{requirement} is installed, and must go on working."
        if requirement.asked is None and requirement in failure.solver.requirements:
            return f"gpuresolve adds {requirement} for GPU support."
        return f"You asked for {requirement}."
    origin = _origin(parent, failure)
    aside = " (installed)" if parent.installed else f" (needed by {origin})" if origin != parent.name else ""
    return f"{parent}{aside} needs {requirement}{_why_added(requirement, parent, failure.solver)}."


def _why_added(requirement: Requirement, parent: Candidate, solver: Solver) -> str:
    """A clause for a dependency that pip would not have met."""
    library = solver.catalog.session.rules[LIBRARIES].get(parent.name)
    if library is None or requirement.name == parent.name:
        return ""
    typed = {extra for parsed in solver.root_requirements.asked for extra in extras_of(parsed)}
    templates = map(rule_requirement, (text for text in solver.names.templates(library) or () if "{" not in text))
    if added := (parent.extras - typed) & {extra for template in templates for extra in extras_of(template)}:
        return f", for the extra [{min(added)}] that gpuresolve adds for GPU support"
    return ""


def _origin(candidate: Candidate | None, failure: Failure) -> str | None:
    """The package asked for that brought this one."""
    seen: list[str] = []
    while candidate and candidate.name not in seen:
        seen.append(candidate.name)
        candidate = failure.parents.get(candidate.name)
    return seen[-1] if seen else None


def _divided(diagnoses: Sequence[_Diagnosis], catalog: Catalog) -> str | None:
    """The headline for when each runtime fails on a package that is built for another."""
    names = list(dict.fromkeys(diagnosis.blocked.display_name for diagnosis in diagnoses if diagnosis.blocked))
    if len(names) < 2:
        return None
    library = catalog.library(names[0]) if len(set(map(catalog.library_key, names))) == 1 else None
    return (
        f"{listed(names)} {_SAME_FILES}" if library and library.exclusive else f"no one runtime suits {listed(names)}"
    )


def _bound(diagnosis: _Diagnosis) -> Cause:
    """Who needs the package that a runtime failed on, and what that is built for."""
    wanted = next((cause for cause in diagnosis.causes if cause.code == "needed-by"), None)
    if wanted is None:
        return diagnosis.causes[0]
    message = f"{wanted.message.removesuffix('.')}, {diagnosis.incompatibilities[0].about('which')}."
    return Cause("wrong-runtime", message, wanted.package)


def _by_runtime(diagnoses: Sequence[tuple[Runtime, _Diagnosis]]) -> list[Cause]:
    return [
        with_runtime(runtime, cause)
        for runtime, diagnosis in diagnoses
        for cause in [cause for cause in diagnosis.causes if cause.code not in ("no-local", "vendor-off")][:3]
    ]
