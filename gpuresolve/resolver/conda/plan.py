"""Turns a solution into a plan, with all that the user should know of it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from rattler import RepoDataRecord

from gpuresolve.compat.stand_in import shared_by
from gpuresolve.fetch.conda.records import artifact_of, declared_runtime, name_in, name_of, stored_form, version_of
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.target import Target
from gpuresolve.resolver.conda.basis import UNCHECKED_REASON, basis_by_name
from gpuresolve.resolver.conda.candidates import Candidates, newest_of
from gpuresolve.resolver.conda.explain import NewerBuilds
from gpuresolve.resolver.conda.incompatibilities import Incompatibilities
from gpuresolve.resolver.conda.mpi import mpi_notes
from gpuresolve.resolver.conda.solver import Solution, Solver, marked_runtime
from gpuresolve.resolver.notes import fit_warnings, gpu_build_on_cpu_warnings, inference_note, savings_notes
from gpuresolve.resolver.wording import sentences
from gpuresolve.util.redaction import redact


def plan_of(solution: Solution, solver: Solver) -> Plan:
    candidates, decisions = solver.candidates, solver.decisions
    request, rules = candidates.request, candidates.rules
    packages, runtime = tuple(_packages(solution, solver)), _runtime(solution, candidates)
    warnings = [*candidates.conda_request.warnings]
    notes = [] if request.is_trial else list(NewerBuilds(solution, solver).notes())
    libraries = _one_record_per_library(solution, candidates)
    for record in libraries:
        build, decision = decisions.builds.of(record), decisions.decide(record, solution.runtime)
        warnings += fit_warnings(subject(record, candidates), build, decision, request, rules)
        if (measured := decisions.builds.inferred_from.get(record.url)) and solution.runtime != CPU:
            notes.append(inference_note(subject(record, candidates), measured))
    if solution.runtime == CPU:
        warnings += gpu_build_on_cpu_warnings(packages, decisions.builds.library, decisions.title)
    warnings += [*_runtime_warnings(solution, solver, runtime), *_unused_local(solution, candidates)]
    titles = (decisions.title(name_of(record)) for record in libraries if candidates.stand_ins.library(record))
    sizes = [_download_size(package.name, solution.runtime, candidates) for package in packages if package.local]
    notes += savings_notes(titles, sizes)
    for remark, lost_gpu in _ruled_out_by_scans(solution, candidates):
        (warnings if lost_gpu else notes).append(remark)
    return Plan(
        targets=tuple(with_python(target, solution) for target in request.targets),
        runtime=runtime,
        packages=packages,
        requirements=request.inputs.arguments,
        allowed=decisions.waived(solution.records, solution.runtime),
        on_cpu=solution.runtime == CPU and runtime is not None,
        warnings=tuple(dict.fromkeys(warnings)),
        notes=tuple(dict.fromkeys([*candidates.conda_request.notes, *notes, *mpi_notes(solution.records, candidates)])),
        variables=candidates.conda_request.variables,
    )


def _packages(solution: Solution, solver: Solver) -> Iterator[Package]:
    candidates, builds = solver.candidates, solver.decisions.builds
    requested, basis = set(map(name_of, solver.requested(solution))), basis_by_name(solution.records, builds)
    for name, record in sorted(solution.records.items()):
        local = candidates.stand_ins.library(record)
        yield Package(
            name,
            str(record.version),
            source="local" if local else "conda",
            variant=builds.label(record),
            file=None if local else artifact_of(record),
            index=None if local or not record.channel else redact(record.channel),
            local=local,
            build=builds.of(record),
            record=stored_form(record),
            dependencies=tuple(sorted(set(map(name_in, record.depends)) & solution.records.keys())),
            requested=name in requested,
            kept=candidates.is_installed(record),
            basis=basis[name],
            gpu_is_optional=builds.gpu_is_optional(record),
            unchecked_reason=UNCHECKED_REASON if basis[name] == "unchecked" else None,
        )


def _runtime(solution: Solution, candidates: Candidates) -> Runtime | None:
    if runtime := marked_runtime(solution.records):
        return runtime
    decisions = candidates.decisions
    libraries = _one_record_per_library(solution, candidates)
    builds = (decisions.builds.of(record) for record in libraries if name_of(record) not in decisions.cpu_by_default)
    built = {build.runtime for build in builds if build and build.runtime}
    return max(built, key=lambda runtime: (runtime != CPU, runtime.release), default=None)


def with_python(target: Target, solution: Solution) -> Target:
    python = solution.records.get("python")
    if python is None:
        return target
    return replace(target, python=version_of(python), free_threaded=str(python.build).endswith("t"))


def subject(record: RepoDataRecord, candidates: Candidates) -> str:
    return f"{candidates.decisions.title(name_of(record))} {record.version}"


def _one_record_per_library(solution: Solution, candidates: Candidates) -> list[RepoDataRecord]:
    """One record for each library, so that cudnn also stands for libcudnn and libcudnn-dev in messages."""
    decisions = candidates.decisions
    by_library: dict[str, RepoDataRecord] = {}
    names = decisions.builds.names & solution.records.keys()
    for name in sorted(names, key=lambda name: (name.startswith("lib"), name)):
        by_library.setdefault(decisions.key(name), solution.records[name])
    return list(by_library.values())


def _runtime_warnings(solution: Solution, solver: Solver, runtime: Runtime | None) -> Iterator[str]:
    candidates = solver.candidates
    on_gpu = any(target.kinds for target in candidates.request.targets)
    if runtime and runtime != CPU and not on_gpu and candidates.conda_request.hint:
        yield (
            f"{candidates.conda_request.hint} asks for GPU builds, and no GPU is in sight to check them against; "
            "name the GPU machine with --target, or pass --cpu"
        )
    if solution.runtime == CPU and on_gpu and candidates.conda_request.hint:
        yield f"{candidates.conda_request.hint} asks for CPU builds, so the GPU is not used; --retarget sets that aside"
    for name, decision in candidates.decisions.too_new_compilers(solution.records).items():
        yield from decision.warnings(subject(solution.records[name], candidates))
    for name in map(name_of, solver.requested(solution)) if solution.runtime != CPU else ():
        # A package's GPU code is often in its `libNAME`, whose build it may leave open. But arrow is not libarrow's.
        names = [name, *{f"lib{name}"}.intersection(map(name_in, solution.records[name].depends))]
        parts = filter(None, map(solution.records.get, names))
        yield from islice(filter(None, (_cpu_build_warning(record, solution, solver) for record in parts)), 1)


def _cpu_build_warning(record: RepoDataRecord, solution: Solution, solver: Solver) -> str | None:
    """If it is the CPU build of a package that has GPU builds: how to get one, or why none can be had."""
    name, kind, builds = name_of(record), solution.runtime.kind, solver.decisions.builds
    # If its GPU builds were scanned, `_ruled_out_by_scans` says what became of them.
    if builds.of(record) or name in builds.names - builds.listed:
        return None
    for_gpu = [each for each in solver.candidates.records(name) if (declared_runtime(each) or CPU).kind == kind]
    if not for_gpu:
        return None
    if against := Incompatibilities(solver).against_all(for_gpu):
        return f"{name} {record.version} is a CPU build, since {sentences(against, 1)[0].message.removesuffix('.')}"
    return f"{name} {record.version} is a CPU build; '{name}=*=*{kind}*' asks for a GPU one"


def _ruled_out_by_scans(solution: Solution, candidates: Candidates) -> Iterator[tuple[str, bool]]:
    """A sentence on each downloaded build that cannot run, and whether a CPU build took its place."""
    decisions = candidates.decisions
    for scan in decisions.builds.scans.values():
        chosen, runtime = solution.records.get(name_of(scan.record)), scan.build.runtime
        if chosen and runtime and (reasons := decisions.rejections(scan.record, runtime.line)):
            lost_gpu = decisions.builds.of(chosen) is None
            instead = f"the CPU build of {chosen.version}" if lost_gpu else f"{chosen.version} ({chosen.build})"
            rejected = f"{subject(scan.record, candidates)} ({scan.record.build})"
            yield f"{reasons[0].about(rejected)}; {instead} is used", lost_gpu


def _download_size(name: str, runtime: Runtime, candidates: Candidates) -> int:
    """The size of the package's newest build for the runtime."""
    records = (record for record in candidates.records(name) if runtime.line.agrees(declared_runtime(record) or CPU))
    newest = newest_of(records)
    return (newest.size or 0) if newest else 0


def _unused_local(solution: Solution, candidates: Candidates) -> Iterator[str]:
    if candidates.settings.local != "prefer":
        return
    stand_ins, decisions = candidates.stand_ins, candidates.decisions
    for record in _one_record_per_library(solution, candidates):
        name = name_of(record)
        copies = shared_by(candidates.request.targets, decisions.key(name), candidates.rules)
        if not copies or stand_ins.library(record) or not stand_ins.is_library(name):
            continue
        library = decisions.builds.library(name)
        what = f"the local {library.title if library else name} {copies[0].version}"
        own = stand_ins.records(name, None)
        if reasons := [why for stand_in in own for why in decisions.incompatibilities_of(stand_in, solution.runtime)]:
            yield f"{reasons[0].about(what)}, so {name} is downloaded"
        else:
            why = "other conda packages need their own build of it" if own else "conda packages need its whole layout"
            yield f"{what} cannot stand in for {name}: {why}"
