"""Selects packages from another tool's lock and validates them. Such a lock holds no facts about GPUs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.pylock import PylockSelectError
from packaging.version import Version

from gpuresolve.compat.policy import Policy
from gpuresolve.fetch.inspection import Inspector
from gpuresolve.lock.facts import facts_of
from gpuresolve.lock.load import Lock
from gpuresolve.lock.node import with_python_of
from gpuresolve.lock.validate import Validation, is_on_cpu, library_in, require_runtime, rule_in, validate, with_allowed
from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.platform import narrowest
from gpuresolve.model.pythons import with_nearest_pythons
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.resolver.unchecked import with_unchecked_warnings
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import Cause, Refusal


def select_foreign(
    lock: Lock, targets: tuple[Target, ...], extras: Sequence[str], groups: Sequence[str], *, any_python: bool
) -> Plan:
    """The lock's packages for these targets. With `any_python`, the nearest Python that the lock supports will do."""
    errors = []
    # Some locks state their Python only in their wheel tags.
    nearby = (tuple(with_python_of(near, target) for target in targets) for near in with_nearest_pythons(targets[0]))
    for candidates in nearby if any_python else [targets]:
        try:
            selected = lock.select(narrowest(candidates), extras, groups)
        except PylockSelectError as error:
            errors.append(Cause("wrong-platform", f"{error}."))
        else:
            return Plan(candidates, None, tuple(lock.package(entry, source) for entry, source in selected))
    raise Refusal(f"{lock.path} does not support {narrowest(targets).without_gpus()}", errors[:1])


def validate_foreign(plan: Plan, lock: Lock, settings: Settings, inspector: Inspector) -> Plan:
    """Add the GPU facts that another tool's lock lacks, and refuse the plan unless they show that it runs."""
    rules = inspector.rules
    targets = tuple(map(Target.without_gpus, plan.targets)) if settings.cpu else plan.targets
    packages = frameworks_first(facts_of(plan.packages, targets, inspector).packages, rules)
    plan = with_allowed(Plan(targets, next(iter(runtimes_of(packages, rules)), None), packages), settings)
    require_runtime(plan, str(lock.path), settings)
    if causes := list(conflicting_builds(plan, rules)):
        raise Refusal(f"{lock.path} holds GPU builds that do not work together", causes)
    validation = validate_each_runtime(plan, rules)
    if validation.mismatch:
        raise validation.refusal(f"{lock.path} does not run on {validation.mismatch[1]}")
    plan = replace(plan, on_cpu=is_on_cpu(plan), warnings=tuple(dict.fromkeys(validation.warnings)))
    return with_unchecked_warnings(plan, settings)


def frameworks_first(packages: Iterable[Package], rules: Rules) -> tuple[Package, ...]:
    """The order in which packages decide the plan's runtime, and in which a refusal names them."""

    def rank(package: Package) -> tuple[bool, ...]:
        library = rule_in(package, rules)
        is_framework = library and library.is_framework
        return not is_framework, not _brings_runtime(package, rules), package.runtime == CPU, library is None

    return tuple(sorted(packages, key=rank))


def runtimes_of(packages: Sequence[Package], rules: Rules) -> list[Runtime]:
    """One runtime for each major release in use. Another tool may well have locked frameworks for several."""
    runtimes = [package.runtime for package in packages if package.runtime]
    of_frameworks = [package.runtime for package in packages if package.runtime and _brings_runtime(package, rules)]
    by_line: dict[Runtime, Runtime] = {}
    for runtime in of_frameworks or [runtime for runtime in runtimes if runtime != CPU] or runtimes:
        by_line.setdefault(runtime.line, runtime)
    return list(by_line.values())


def _brings_runtime(package: Package, rules: Rules) -> bool:
    """Frameworks, extensions and GPU bindings do. A library that is built for another runtime is never loaded."""
    library = rule_in(package, rules)
    if library is None:
        return False
    return library.is_framework_or_extension or (library.role == "binding" and package.runtime != CPU)


def validate_each_runtime(plan: Plan, rules: Rules) -> Validation:
    """`validate` skips the libraries of other runtimes than the plan's, so it is asked once for each."""
    runtimes: list[Runtime | None] = [*runtimes_of(plan.packages, rules)] or [None]
    merged = Validation(has_gpu_framework=any(runtime and runtime.is_gpu for runtime in runtimes))
    for runtime in runtimes:
        validation = validate(replace(plan, runtime=runtime), plan.targets, rules)
        merged.mismatch = merged.mismatch or validation.mismatch
        merged.causes += validation.causes
        merged.warnings += validation.warnings
    return merged


def conflicting_builds(plan: Plan, rules: Rules) -> Iterator[Cause]:
    """The pairs of packages that overwrite each other, or that are built for different runtimes or frameworks."""
    runtimes = {package.name: package.runtime for package in plan.packages}
    versions = {package.name: Version(package.version) for package in plan.packages}
    first_of: dict[str, str] = {}
    policy = Policy(rules, plan.allowed)
    for package in plan.packages:
        if not (known := library_in(package, rules)) or policy.allows(package.name, known[0]):
            continue
        (key, library), name = known, package.name
        if library.exclusive and first_of.setdefault(key, name) != name:
            yield Cause("overwritten-files", f"{first_of[key]} and {name} write the same files.", name)
        own, followed = runtimes.get(name), runtimes.get(library.follows or "")
        if own and followed and not library.suits_framework(versions[name], own, followed):
            built = f"{name} is built for {own.title}, and {library.follows} for {followed.title}."
            yield Cause("mixed-builds", built, name)
            continue
        pairing, framework = library.framework_requirement(versions[name], own), versions.get(library.follows or "")
        if pairing and framework and not framework.is_prerelease and framework not in pairing.specifier:
            message = f"{name} {package.version} is built against {pairing}, and the lock has {framework}."
            yield Cause("mixed-builds", message, name)
