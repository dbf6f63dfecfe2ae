"""Scans the binaries of a plan's wheels before any of them is installed."""

from collections.abc import Iterable, Mapping

from packaging.version import Version

from gpuresolve.binary.wheel_facts import is_binary_name
from gpuresolve.fetch.cache.unpacked import Unpacked
from gpuresolve.fetch.inspection import Inspection, Inspector
from gpuresolve.model.build import Runtime
from gpuresolve.model.linkage import BuildFacts
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.request import Installed

#: Nine in ten of a framework's files end in these, and a suffix test is quicker than the pattern for binaries.
_SOURCE_SUFFIXES = (".py", ".h")


def scan_wheel(package: Package, wheel: Unpacked, plan: Plan, inspector: Inspector) -> Inspection:
    """A wheel that the index has measured is not read, and any other only once."""
    files = {
        file.path: wheel.folder / scheme / file.path
        for scheme in ("purelib", "platlib", "data")
        for file in wheel.files.get(scheme, ())
        if not file.path.endswith(_SOURCE_SUFFIXES) and is_binary_name(file.path)
    }
    return inspector.of_unpacked(package.name, Version(package.version), plan.targets[0].platform, files, wheel.sha256)


def scan_kept(kept: Iterable[Installed], plan: Plan, inspector: Inspector) -> dict[str, Inspection]:
    """The plan's GPU packages that are installed already. Another tool may have put them there."""
    names = {package.name for package in plan.packages if package.build and package.record is None}
    return {
        installed.name: inspector.of_installed(installed.name, installed.version, plan.targets[0].platform, info)
        for installed in kept
        if installed.name in names and (info := installed.info) and not (installed.inherited or installed.fixed)
    }


def loaded_facts(inspections: Mapping[str, Inspection], plan: Plan) -> dict[str, BuildFacts]:
    """Of a package with one library for each runtime release, the facts of the one that it would load."""
    runtime = framework_runtime(plan)
    chosen = {
        name: inspection.facts.for_runtime(runtime) for name, inspection in inspections.items() if inspection.facts
    }
    return {name: facts for name, facts in chosen.items() if facts}


def framework_runtime(plan: Plan) -> Runtime | None:
    torch = next((package.build for package in plan.packages if package.name in ("torch", "pytorch")), None)
    return (torch and torch.runtime) or plan.runtime
