"""The wheels of a conda environment. They are solved on top of its conda packages, for the same runtime."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from rattler import RepoDataRecord

from gpuresolve.fetch.conda.records import name_in, name_of, version_of
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Installed, Request
from gpuresolve.model.target import Target
from gpuresolve.requirements.conda_request import CondaRequest
from gpuresolve.requirements.reading import Parsed
from gpuresolve.requirements.stacks import expand_stacks
from gpuresolve.resolver.conda.candidates import Candidates
from gpuresolve.resolver.conda.preferences import as_constraint
from gpuresolve.resolver.conda.solver import Solution
from gpuresolve.resolver.pypi.catalog import CatalogFactory
from gpuresolve.rules.conda import BUNDLE, CONDA, PYTHON_NAMES
from gpuresolve.rules.libraries import LIBRARIES, library_of
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.mpi import CONDA_MPI
from gpuresolve.util.errors import Cause, Refusal

#: Reads the pip part once conda has chosen the target's Python, on which its markers depend. The catalogs are those
#: under its index options.
Reader = Callable[[CondaRequest, Target], tuple[Parsed, CatalogFactory]]


def distributions_in(record: RepoDataRecord, rules: Rules) -> tuple[str, ...]:
    """The names under which wheels may require what a conda package holds."""
    name = name_of(record)
    if rule := rules[PYTHON_NAMES].get(name):
        return rule.distributions
    return (canonicalize_name(name),) if "python" in map(name_in, record.depends) else ()


def conda_names(distribution: str, rules: Rules) -> list[str]:
    """The conda packages that hold a distribution under another name."""
    return [name for name, rule in rules[PYTHON_NAMES].items() if canonicalize_name(distribution) in rule.distributions]


def unmet_bounds(parsed: Parsed, solution: Solution, rules: Rules) -> list[str]:
    """As conda constraints: what the pip part demands of packages that conda brings, and has not got."""
    owners = {name: record for record in solution.records.values() for name in distributions_in(record, rules)}
    bounds = []
    for requirement in (*parsed.requirements, *expand_stacks(parsed.constraints, rules)):
        record = owners.get(canonicalize_name(requirement.name))
        if record and not requirement.specifier.contains(version_of(record), prereleases=True):
            bounds.append(as_constraint(name_of(record), requirement))
    return bounds


def bounds_for_wheels(unmet: Mapping[str, str], solution: Solution, candidates: Candidates) -> dict[str, str]:
    """The constraints that would meet these requirements of wheels, each with why. GPU builds do not give way."""
    return {
        as_constraint(name, requirement): f"{wheel} needs {text}"
        for text, wheel in unmet.items()
        for requirement in [Requirement(text)]
        for name, record in solution.records.items()
        if name not in candidates.decisions.builds.names
        and requirement.name in distributions_in(record, candidates.rules)
    }


def request_for(plan: Plan, solution: Solution, parsed: Parsed, candidates: Candidates) -> Request:
    """What to ask the solver for wheels."""
    conda = {
        name: Installed(name, version_of(record), fixed=True, build=candidates.decisions.builds.of(record))
        for record in solution.records.values()
        for name in distributions_in(record, candidates.rules)
    }
    # These include conda's distributions under their true names, which no rule need list.
    present = {each.name: each for each in candidates.request.installed} if _keeps_python(plan, candidates) else {}
    return replace(
        parsed.added_to(candidates.request),
        constraints=(*parsed.constraints, *candidates.request.constraints),
        targets=plan.targets,
        runtime=_runtime(plan, solution, candidates),
        installed=tuple((present | conda).values()),
        provided=frozenset(_provided(solution, candidates, set(conda))) | (solution.records.keys() & {CONDA_MPI}),
    )


def joined(conda: Plan, wheels: Plan, request: Request) -> Plan:
    """Both parts in one plan. `request` is the one that gave `wheels`."""
    from_conda = {installed.name for installed in request.installed if installed.fixed}
    return replace(
        conda,
        runtime=wheels.runtime or conda.runtime if conda.runtime in (None, CPU) else conda.runtime,
        packages=(*conda.packages, *(package for package in wheels.packages if package.name not in from_conda)),
        removed=wheels.removed,
        relaxed=wheels.relaxed,
        allowed=(*conda.allowed, *wheels.allowed),
        on_cpu=conda.on_cpu or wheels.on_cpu,
        warnings=(*conda.warnings, *wheels.warnings),
        notes=(*conda.notes, *request.notes, *wheels.notes),
    )


def overwritten(solution: Solution, candidates: Candidates) -> list[str]:
    """Warnings for what pip installed and conda is about to write over. A second GPU framework is refused."""
    rules = candidates.rules
    by_pip = _installed_by_pip(candidates.request)
    warnings = []
    for name in sorted(solution.records.keys() - candidates.installed.keys()):
        for wheel in filter(None, map(by_pip.get, distributions_in(solution.records[name], rules))):
            if library_of(wheel.name, rules) and candidates.decisions.builds.is_framework_or_extension(name):
                advice = f"Keep to wheels here, or remove it first: pip uninstall {wheel.name}"
                raise Refusal(
                    f"conda's {name} would be a second {wheel.name} beside the {wheel.version} that pip installed",
                    [Cause("second-framework", advice, wheel.name)],
                )
            warnings.append(f"conda's {name} overwrites the {wheel.name} {wheel.version} that pip installed")
    return warnings


def left_behind(plan: Plan, candidates: Candidates) -> list[str]:
    """A warning for what pip installed for a Python that is being replaced, unless the plan brings it again."""
    versions = {package.name: package.version for package in plan.packages}
    lost = sorted(_installed_by_pip(candidates.request).keys() - versions.keys())
    if (
        lost
        and (old := candidates.installed.get("python"))
        and "python" in versions
        and not _keeps_python(plan, candidates)
    ):
        return [f"Python {versions['python']} will not see what pip installed for {old.version}: {', '.join(lost)}"]
    return []


def _installed_by_pip(request: Request) -> dict[str, Installed]:
    return {wheel.name: wheel for wheel in request.installed if not wheel.fixed and not wheel.inherited}


def _keeps_python(plan: Plan, candidates: Candidates) -> bool:
    """Whether the prefix's site-packages folder stays in use."""
    old = candidates.installed.get("python")
    return bool(old and version_of(old).release[:2] == plan.targets[0].python.release[:2])


def _provided(solution: Solution, candidates: Candidates, distributions: set[str]) -> Iterator[str]:
    """The libraries whose wheels are not needed. Those that conda has as distributions are checked by version."""
    rules = candidates.rules
    keys = {candidates.decisions.key(name) for name in solution.records if name in candidates.decisions.builds.keys}
    if BUNDLE in solution.records:
        keys |= {key for key, rule in rules[CONDA].items() if rule.bundled}
    # The toolkit as a whole is only a list of parts, of which conda may have brought none.
    for key in keys - {"cuda"}:
        if key in rules[LIBRARIES] and distributions.isdisjoint(rules[LIBRARIES][key].distributions):
            yield key


def _runtime(plan: Plan, solution: Solution, candidates: Candidates) -> Runtime | None:
    fixed = candidates.conda_request.runtime
    if plan.runtime in (None, CPU):
        return fixed if fixed == CPU or (fixed and fixed.release) else None
    assert plan.runtime
    # A wheel of a framework is built for one release; conda's takes any later one, and so fixes only the line.
    has_framework = any(map(candidates.decisions.builds.is_framework_or_extension, solution.records))
    return fixed if fixed and len(fixed.release) > 1 and not has_framework else plan.runtime.line
