"""Works out the newest CUDA that an NVIDIA driver supports, and which driver to assume when none is named."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.version import Version

from gpuresolve.model.build import Runtime
from gpuresolve.model.target import Target
from gpuresolve.rules.hardware import SM, branch_for, cuda_releases
from gpuresolve.rules.loader import RELEASE_KEY, Rules, Section
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput


@dataclass(frozen=True)
class RetiredCuda:
    """A CUDA release too old to choose builds for. It is only used to say what an old driver supports."""

    branch: int
    source: str


@dataclass(frozen=True)
class JetsonLinux:
    """A Jetson system release, whose driver is part of it and is not numbered like the desktop ones."""

    cuda: Runtime
    sm: tuple[int, ...]
    source: str


RETIRED_CUDA = Section("retired_cuda", RetiredCuda, RELEASE_KEY)
JETSON_LINUX = Section("jetson_linux", JetsonLinux, RELEASE_KEY)


def ceiling_of(driver: str, rules: Rules) -> Runtime | None:
    """The newest CUDA that a driver supports, however old the driver."""
    branch = Version(driver).major
    known = [cuda for cuda, release in cuda_releases(rules).items() if Version(release.driver).major <= branch]
    known += (Runtime.parse(f"cuda+{number}") for number, rule in rules[RETIRED_CUDA].items() if rule.branch <= branch)
    return max(known, key=lambda cuda: cuda.release, default=None)


def with_implied_driver(target: Target, rules: Rules) -> Target:
    """The target with `cuda` filled in from `driver`, or the other way round."""
    if target.driver and not target.cuda:
        if not (ceiling := ceiling_of(target.driver, rules)):
            raise BadInput(f"driver {target.driver} is older than every CUDA release that gpuresolve knows")
        return replace(target, cuda=ceiling)
    if target.cuda and not target.driver and not _is_jetson(target, rules):
        retired = rules[RETIRED_CUDA].get(target.cuda.number)
        return replace(target, driver=str(retired.branch) if retired else branch_for(target.cuda, rules))
    return target


def with_newest_driver(target: Target, rules: Rules) -> Target:
    """The target with the newest driver that still drives all its GPUs."""
    systems = [rule.cuda for rule in rules[JETSON_LINUX].values() if set(target.sm) <= set(rule.sm)]
    if systems:
        return replace(target, cuda=max(systems, key=lambda cuda: cuda.release))
    newest = max(Version(release.driver).major for release in cuda_releases(rules).values())
    devices = filter(None, (rules[SM].get(str(sm)) for sm in target.sm))
    branch = min((device.last_driver or newest for device in devices), default=newest)
    return with_implied_driver(replace(target, driver=str(branch)), rules)


def drops_a_gpu(driver: str, targets: Iterable[Target], rules: Rules) -> bool:
    """Whether the driver is too new for one of the targets' GPUs, so that updating to it is no advice."""
    devices = filter(None, (rules[SM].get(str(sm)) for target in targets for sm in target.sm))
    return any(device.last_driver and device.last_driver < Version(driver).major for device in devices)


def _is_jetson(target: Target, rules: Rules) -> bool:
    return any((device := rules[SM].get(str(sm))) and device.tegra for sm in target.sm)
