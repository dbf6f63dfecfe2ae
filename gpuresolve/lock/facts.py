"""Adds the GPU facts that other tools' locks lack, from the same sources as the solvers."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from gpuresolve.compat.gpu_use import gpu_is_optional, loads_without_gpu
from gpuresolve.fetch.inspection import Inspection, Inspector
from gpuresolve.lock.validate import rule_in
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.linkage import Linkage
from gpuresolve.model.plan import Package
from gpuresolve.model.target import Target, kinds_in
from gpuresolve.rules.libraries import rule_of
from gpuresolve.rules.loader import Rules

_FETCHERS = 16


class Facts(NamedTuple):
    packages: tuple[Package, ...]
    #: By name, for the wheels whose binaries were read.
    linkages: dict[str, Linkage]


def facts_of(locked: Sequence[Package], targets: Sequence[Target], inspector: Inspector) -> Facts:
    platform, kinds = targets[0].platform, kinds_in(targets)
    wheels = [package for package in locked if package.record is None]

    def inspect(package: Package) -> Inspection:
        return inspector.of_file(package.name, Version(package.version), package.file, platform, package.dependencies)

    with ThreadPoolExecutor(_FETCHERS) as pool:
        inspections, results = {}, pool.map(inspect, wheels)
        for wheel in wheels:
            inspector.reporter.activity(f"reading {wheel.name} {wheel.version}")
            inspections[wheel.name] = next(results)
    torch = inspections["torch"].facts if "torch" in inspections else None
    packages = _with_conda_builds([package for package in locked if package.record], platform, inspector)
    linkages, unused_kinds = {}, set[str]()
    for wheel in wheels:
        inspection = inspections[wheel.name]
        facts = inspection.facts
        if facts and torch:
            facts = facts.for_runtime(torch.build.runtime) or facts
        if facts and facts.linkage:
            linkages[wheel.name] = facts.linkage
        traits = wheel.name, linkages.get(wheel.name), rule_of(wheel.name, inspector.rules)
        label = Runtime.from_label(Version(wheel.version).local)
        build = facts.build if facts and facts.build.runtime else Build(label, origin="inferred") if label else None
        package = replace(
            wheel,
            build=build,
            variant=build.runtime.variant if build and build.runtime else None,
            basis=inspection.basis,
            unchecked_reason=inspection.reason if inspection.basis == "unchecked" else None,
            gpu_is_optional=gpu_is_optional(*traits),
        )
        # A package that also works without a GPU is not checked against another vendor's GPUs.
        needs_no_gpu = package.gpu_is_optional or loads_without_gpu(*traits)
        if package.runtime and package.runtime.kind not in kinds and needs_no_gpu:
            unused_kinds.add(package.runtime.kind)
            package = replace(package, build=None, variant=None, gpu_is_optional=True)
        packages.append(package)
    return Facts(tuple(_without_builds_of(unused_kinds, packages, inspector.rules)), linkages)


def _without_builds_of(kinds: set[str], packages: Sequence[Package], rules: Rules) -> Iterator[Package]:
    """The libraries of these kinds of runtime are never loaded, unless another package is built for that kind."""
    parts = {package.name for package in packages if (rule := rule_in(package, rules)) and rule.is_runtime_part}
    unused = kinds - {package.runtime.kind for package in packages if package.runtime and package.name not in parts}
    for package in packages:
        is_unused = package.runtime and package.runtime.kind in unused
        yield replace(package, build=None, variant=None) if is_unused else package


def _with_conda_builds(packages: Sequence[Package], platform: str, inspector: Inspector) -> list[Package]:
    if not packages:
        return []
    from gpuresolve.fetch.conda.records import restore
    from gpuresolve.resolver.conda.builds import Builds

    builds = Builds(platform, inspector.rules, inspector.index)
    result = []
    for package, record in zip(packages, restore(packages), strict=True):
        build, is_optional = builds.of(record), gpu_is_optional(package.name, None, builds.library(package.name))
        result.append(replace(package, build=build, gpu_is_optional=is_optional))
    return result
