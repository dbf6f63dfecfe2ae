"""Names the packages of a plan whose GPU code could not be checked, and refuses them under `--strict`."""

from dataclasses import replace

from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import Cause, Refusal


def with_unchecked_warnings(plan: Plan, settings: Settings) -> Plan:
    """The plan with a warning for each unchecked package. A plan for the CPU runs no GPU code, so it gets none."""
    if plan.on_cpu or settings.cpu or not any(target.kinds for target in plan.targets):
        return plan
    unchecked = [package for package in plan.packages if package.basis == "unchecked"]
    if unchecked and settings.strict:
        names = ", ".join(package.name for package in unchecked)
        causes = [Cause("unchecked", f"{_sentence(package)}.", package.name) for package in unchecked]
        raise Refusal(f"--strict is set, and the GPU code of {names} could not be checked", causes)
    return replace(plan, warnings=tuple(dict.fromkeys([*plan.warnings, *map(_sentence, unchecked)])))


def _sentence(package: Package) -> str:
    return f"{package.name} {package.version} is unchecked, so its GPU code may not run: {package.unchecked_reason}"
