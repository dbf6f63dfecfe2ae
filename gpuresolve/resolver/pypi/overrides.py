"""What a plan says about the overrides that shaped it."""

from collections.abc import Iterator

from packaging.utils import canonicalize_name

from gpuresolve.resolver.pypi.solver import Solution


def override_warnings(solution: Solution) -> Iterator[str]:
    """Metadata may be all that says which release of a GPU library compiled code can use."""
    catalog = solution.solver.catalog
    for candidate in solution.chosen.values() if catalog.request.overrides else ():
        if not catalog.library(candidate.name):
            continue
        for requirement in solution.solver.dependencies.declared(candidate, overridden=False):
            name = canonicalize_name(requirement.name)
            if name not in catalog.request.overrides or not catalog.library(name):
                continue
            chosen = solution.chosen.get(name)
            if chosen is None or not requirement.specifier.contains(chosen.version, prereleases=True):
                outcome = f"gives it {chosen.version}" if chosen else "leaves that out"
                yield f"{candidate} asks for {name}{requirement.specifier}, and an override {outcome}"
