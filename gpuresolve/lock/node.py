"""The machine that a lock is installed for: this one, or the targets that the user names."""

from dataclasses import replace
from pathlib import Path

from gpuresolve.host.detect.machine import HostDetector
from gpuresolve.host.targets import choose_targets, names_a_target
from gpuresolve.model.plan import Plan, has_conda_part
from gpuresolve.model.settings import Settings, names_python
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class Node:
    targets: tuple[Target, ...]
    #: The targets come from flags or settings, not from detection.
    named: bool
    #: An existing environment, a tag or `--python` sets the Python version for wheels.
    fixes_python: bool
    #: `--python` was given. Nothing else sets the version for a conda lock, which brings its own Python.
    has_python_flag: bool

    @classmethod
    def find(cls, detector: HostDetector, python: Path | None) -> "Node":
        """`python` is the interpreter of the environment, if that exists."""
        # The lock names the local libraries that matter, so there is no need to search for others.
        detector, named = detector.without_local(), names_a_target(detector.settings)
        targets = choose_targets(detector, python=python) if named else (_this_machine(detector, python),)
        return cls.of(targets, detector.settings, python)

    @classmethod
    def of(cls, targets: tuple[Target, ...], settings: Settings, python: Path | None = None) -> "Node":
        fixes_python = python is not None or names_python(settings)
        return cls(targets, names_a_target(settings), fixes_python, bool(settings.python))

    @property
    def title(self) -> str:
        return "the target" if self.named else "this node"

    @property
    def sees_gpu(self) -> bool:
        """Whether there is a GPU to check against. A login node or an image may have only a driver or ROCm."""
        return any(target.gpus or (self.named and target.runtimes) for target in self.targets)

    def targets_for(self, plan: Plan, *, cpu: bool) -> tuple[Target, ...]:
        """The targets to check a locked plan against. The lock supplies a Python or GPUs that the node leaves open."""
        targets = self.targets
        if not (self.has_python_flag if has_conda_part(plan) else self.fixes_python):
            targets = tuple(with_python_of(plan.targets[0], target) for target in targets)
        if cpu:
            return tuple(map(Target.without_gpus, targets))
        if self.sees_gpu:
            return targets
        return tuple(dict.fromkeys(map(targets[0].with_gpus_of, plan.targets)))


def _this_machine(detector: HostDetector, python: Path | None) -> Target:
    detection = detector.detect(python=python)
    for problem in detection.problems:
        detector.reporter.warn(f"this machine: {problem.message}. {problem.fix}")
    return detection.target


def gpu_tag(target: Target) -> str:
    """The part of the tag that describes the GPUs. As a `--target`, it leaves the rest to the host."""
    return str(target).removeprefix(str(target.without_gpus())).removeprefix("-")


def with_python_of(source: Target, target: Target) -> Target:
    if source.python_minor == target.python_minor:
        return target
    return replace(target, python=source.python, free_threaded=source.free_threaded)
