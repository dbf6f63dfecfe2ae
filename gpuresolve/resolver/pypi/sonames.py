"""Turns the sonames that a wheel links or opens into requirements on the distributions that supply them."""

from functools import partial

from packaging.requirements import Requirement as PackagingRequirement
from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.requirements.stacks import rule_requirement
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate, RuntimeFork
from gpuresolve.rules.libraries import rule_of


def required_sonames(candidate: Candidate, catalog: Catalog, fork: RuntimeFork) -> tuple[str, ...]:
    """The sonames to find suppliers for. Empty if its GPU code will not run, or its rule lists what it needs."""
    library = catalog.library(candidate.name)
    is_described = candidate.has_rule and library and (library.adds or library.role != "library")
    if fork.on_cpu or candidate.falls_back_to_cpu or is_described or not (candidate.linkage and candidate.runtime):
        return ()
    return candidate.linkage.requires


def supplying(soname: str, catalog: Catalog, runtime: Runtime) -> list[PackagingRequirement]:
    """The distribution that holds a soname, followed by what that opens without declaring it. Empty if none does."""
    return catalog.once(("supplying", soname, runtime.line), partial(_supplying, soname, catalog, runtime.line))


def _supplying(soname: str, catalog: Catalog, line: Runtime) -> list[PackagingRequirement]:
    for name, versions in catalog.index.suppliers(soname, catalog.platform.platform, catalog.rules).items():
        library = catalog.library(name)
        runtime = (library and library.implied_runtime(name, versions[-1])) or Runtime.from_label(name)
        if runtime is None or runtime.agrees(line):
            requirement = PackagingRequirement(name + _bounds(name, versions, catalog))
            return [requirement, *_companions(name, catalog, line)]
    return []


def _bounds(name: str, versions: list[Version], catalog: Catalog) -> str:
    """The range of releases that have the soname. It is open at an end where no known release lacks it."""
    records = catalog.index.records(name)
    known = {record.version for record in records if record.platform == catalog.platform.platform and record.linkage}
    first, last = versions[0], versions[-1]
    earlier = max((version for version in known if version < first), default=None)
    later = min((version for version in known if version > last), default=None)
    lower = f">={first.major if earlier.major < first.major else first}" if earlier else ""
    upper = f"<{last.major + 1 if later.major > last.major else later}" if later else ""
    return ",".join(filter(None, (lower, upper)))


def _companions(name: str, catalog: Catalog, line: Runtime) -> list[PackagingRequirement]:
    """What a request for the library by its own name would bring with it, as cuDNN brings NVRTC."""
    library = rule_of(name, catalog.rules)
    request = library.request.get(str(line), ()) if library else ()
    return [rule_requirement(text) for text in request[1:]] if request[:1] == (name,) else []
