"""Other tools' locks. They may serve many platforms, and say nothing about GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.pylock import PylockSelectError
from packaging.version import Version

from gpuresolve.compat.gpu_use import loads_without_gpu
from gpuresolve.compat.policy import Policy
from gpuresolve.fetch.inspection import Inspector
from gpuresolve.lock.facts import facts_of
from gpuresolve.lock.load import Lock
from gpuresolve.lock.node import with_python_of
from gpuresolve.lock.validate import is_on_cpu, library_in, require_runtime, validate, with_allowed
from gpuresolve.model.build import CPU, Build, Runtime
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.platform import narrowest
from gpuresolve.model.pythons import with_nearest_pythons
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target, kinds_in
from gpuresolve.resolver.unchecked import reporting_unchecked
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import Cause, Refusal


def select_foreign(
    lock: Lock, targets: tuple[Target, ...], extras: Sequence[str], groups: Sequence[str], *, any_python: bool
) -> Plan:
    """The lock's packages for these targets. With `any_python`, the nearest Python that the lock supports will do."""
    errors = []
    for candidates in _with_each_python(targets) if any_python else [targets]:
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
    packages = list(_with_facts(plan, settings, inspector))
    roles = {package.name: known[1].role for package in packages if (known := library_in(package, rules))}
    # Frameworks lead a refusal and decide the runtime: a CPU torch makes a CPU plan, even beside a GPU library.
    ordered = sorted(
        packages,
        key=lambda package: (
            roles.get(package.name) != "framework",
            package.variant == "cpu",
            package.name not in roles,
        ),
    )
    runtime = next((package.build.runtime for package in ordered if package.build and package.build.runtime), None)
    targets = tuple(map(Target.without_gpus, plan.targets)) if settings.cpu else plan.targets
    plan = with_allowed(Plan(targets, runtime, tuple(ordered)), settings)
    require_runtime(plan, str(lock.path), settings)
    validation = validate(plan, targets, rules)
    if validation.mismatch:
        raise validation.refusal(f"{lock.path} does not run on {validation.mismatch[1]}")
    if causes := list(clashes(plan, rules)):
        raise Refusal(f"{lock.path} holds GPU builds that do not work together", causes)
    plan = replace(plan, on_cpu=is_on_cpu(plan), warnings=tuple(dict.fromkeys(validation.warnings)))
    return reporting_unchecked(plan, settings)


def _with_facts(plan: Plan, settings: Settings, inspector: Inspector) -> Iterator[Package]:
    """A package that also works without a GPU loses its build facts where the targets lack its vendor's GPUs."""
    facts = facts_of(plan.packages, plan.targets[0].platform, inspector)
    kinds = () if settings.cpu else kinds_in(plan.targets)
    for package in facts.packages:
        label = Runtime.from_label(Version(package.version).local)
        labelled = Build(label, origin="inferred") if label else None
        build = package.build if package.build and package.build.runtime else labelled
        runtime, linkage = build.runtime if build else None, facts.linkages.get(package.name)
        _, library = library_in(package, inspector.rules) or (None, None)
        needs_no_gpu = package.gpu_is_optional or loads_without_gpu(package.name, linkage, library)
        if runtime and runtime.kind not in kinds and needs_no_gpu:
            yield replace(package, build=None, variant=None, gpu_is_optional=True)
        else:
            yield replace(package, build=build, variant=runtime.label if runtime else None)


def clashes(plan: Plan, rules: Rules) -> Iterator[Cause]:
    """The pairs of packages that overwrite each other, or that are built for different runtimes or frameworks."""
    runtimes = {package.name: package.build.runtime for package in plan.packages if package.build}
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
        if own and followed and own != CPU and not library.framework_runtime(versions[name], own).agrees(followed):
            built = f"{name} is built for {own.title}, and {library.follows} for {followed.title}."
            yield Cause("mixed-builds", built, name)
            continue
        pairing, framework = library.framework_requirement(versions[name], own), versions.get(library.follows or "")
        if pairing and framework and not framework.is_prerelease and framework not in pairing.specifier:
            message = f"{name} {package.version} is built against {pairing}, and the lock has {framework}."
            yield Cause("mixed-builds", message, name)


def _with_each_python(targets: tuple[Target, ...]) -> Iterator[tuple[Target, ...]]:
    """For a lock whose Python shows only in its wheel tags."""
    for nearest in with_nearest_pythons(targets[0]):
        yield tuple(with_python_of(nearest, target) for target in targets)
