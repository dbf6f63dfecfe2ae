"""What an image needs of its host, as variables and labels."""

from dataclasses import replace

from gpuresolve.lock.validate import describe_gpus, validate
from gpuresolve.model.build import Runtime
from gpuresolve.model.plan import Plan
from gpuresolve.rules.hardware import cuda_releases, driver_floor, driver_for
from gpuresolve.rules.loader import Rules


def host_needs(plan: Plan, rules: Rules) -> tuple[dict[str, str], dict[str, str]]:
    """Environment variables, which NVIDIA's container runtime enforces, and labels, which people read."""
    labels = {
        "gpuresolve.targets": " ".join(map(str, plan.targets)),
        "gpuresolve.runtime": str(plan.runtime or "cpu"),
        "gpuresolve.gpus": describe_gpus(plan.targets),
    }
    if plan.runtime is None or plan.runtime.kind != "cuda":
        return {}, labels
    cuda = minimum_driver_cuda(plan, plan.runtime, rules)
    variables = {
        "NVIDIA_REQUIRE_CUDA": f"cuda>={cuda.number}",
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    }
    ceilings = [target.cuda for target in plan.targets if target.cuda]
    if ceilings and any(package.source == "conda" and package.build for package in plan.packages):
        # Without it, a conda command in an image built on this one sees no driver and swaps in CPU builds.
        variables["CONDA_OVERRIDE_CUDA"] = min(ceilings, key=lambda runtime: runtime.release).number
    drivers = filter(None, (driver_for(cuda, rules), driver_floor(plan.runtime, rules)))
    driver = max(drivers, key=lambda text: tuple(map(int, text.split("."))), default=None)
    return variables, labels | ({"gpuresolve.driver": f">={driver}"} if driver else {})


def minimum_driver_cuda(plan: Plan, runtime: Runtime, rules: Rules) -> Runtime:
    """The oldest CUDA release that a driver must support to run the plan on one of its targets' GPUs."""
    gpus = [replace(target, sm=(sm,)) for target in plan.targets for sm in target.sm]
    for release in cuda_releases(rules):
        if release.line == runtime.line:
            candidates = (replace(target, cuda=release, driver=None) for target in gpus or plan.targets)
            if any(not validate(plan, [target], rules).mismatch for target in candidates):
                return release
    return runtime
