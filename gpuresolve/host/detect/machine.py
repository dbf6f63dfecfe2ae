"""Turns the raw facts of a machine into a target."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuresolve.host.detect.host_facts import HostFacts, gather_host_facts
from gpuresolve.host.detect.system import describe_system
from gpuresolve.host.detect.vendors import detectors, probe_request
from gpuresolve.host.interpreter import python_fields
from gpuresolve.model.build import Runtime
from gpuresolve.model.detection import Detection, Fact, Findings, Gpu, Problem
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.model.vendors import INSTALLED_RUNTIMES
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.local import is_whole_toolkit
from gpuresolve.rules.tags import Fields, arch_fields, make_target
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter

if TYPE_CHECKING:
    from gpuresolve.host.local.find import LibraryFinder


@dataclass(frozen=True)
class HostDetector:
    """Looks at this machine. `host.targets.choose_targets` combines that with the machines that the settings name."""

    settings: Settings
    rules: Rules
    reporter: Reporter
    #: It is called only if local libraries are wanted.
    library_finder: Callable[[], "LibraryFinder"]
    #: The variables of the programs that detection starts, where they differ from this process's.
    child_variables: Mapping[str, str] | None = None

    def without_local(self) -> "HostDetector":
        """One that does not look for local libraries, as under `--local never`."""
        return replace(self, settings=replace(self.settings, local="never"))

    def local_libraries(self) -> tuple[LocalLibrary, ...]:
        return () if self.settings.local == "never" else self.library_finder().find()

    def host_target(self, *, python: Path | None = None) -> Target:
        """This machine, whatever state its driver is in. `python` is run, so it may be a wrapper or a shim."""
        detector = replace(self, settings=replace(self.settings, python=str(python))) if python else self
        return detector.detect().target

    def detect(self, root: Path | None = None, *, python: Path | None = None, coverage: bool = True) -> Detection:
        """Describe this machine, or the one whose `sys/`, `proc/` and `etc/` are under `root`.

        `python` is the interpreter to describe when the settings name none. Without `coverage`, the device code of
        local libraries is not read.
        """
        if root and not root.is_dir():
            raise BadInput(f"{root} is not a folder")
        described_python = python_fields(self.settings.python, python)
        detection = detect_platform(self.rules, described_python, root, self.child_variables)
        if self.settings.local == "never":
            return detection
        # Whether a whole toolkit, such as ROCm, covers the machine's GPUs is part of the report.
        coverage = coverage or bool(_whole_toolkits(detection.target, self.rules))
        return with_local(detection, self.library_finder().find(root, coverage=coverage), self.rules)


def detect_platform(
    rules: Rules, python: tuple[Fields, str], root: Path | None = None, environ: Mapping[str, str] | None = None
) -> Detection:
    """Detect everything except local libraries. `python` is a result of `python_fields`."""
    return interpret(gather_host_facts(root, probe_request(), environ), python, rules)


def with_local(detection: Detection, local: tuple[LocalLibrary, ...], rules: Rules) -> Detection:
    """Add the local installs, which also reveal a runtime that has no version file in a usual place."""
    if not local:
        return detection
    target, facts = replace(detection.target, local=local), detection.facts
    for toolkit in local:
        kind = toolkit.name
        is_unknown = kind in INSTALLED_RUNTIMES and kind in target.kinds and not target.get(kind)
        if is_unknown and (runtime := Runtime.from_label(f"{kind}{toolkit.version}")):
            target, facts = target.updated({kind: runtime}), (*facts, Fact(kind, runtime.number, toolkit.path))
    problems = list(detection.problems)
    for kind in _whole_toolkits(target, rules):
        from gpuresolve.compat.stand_in import coverage_gap

        if message := coverage_gap(kind, target, rules):
            fix = "Load a build that covers them, or let gpuresolve download one."
            problems.append(Problem("local-coverage", message, fix, "warning"))
    return Detection(target, detection.gpus, facts, tuple(problems))


def _whole_toolkits(target: Target, rules: Rules) -> list[str]:
    return [kind for kind in target.kinds if is_whole_toolkit(kind, rules)]


def interpret(host_facts: HostFacts, python: tuple[Fields, str], rules: Rules) -> Detection:
    """Make a detection from raw facts alone, so that a cluster node's facts can be interpreted on the login node."""
    interpreter = Findings(python[0], [Fact("python", str(python[0]["python"]), python[1])])
    parts = [describe_system(host_facts), interpreter]
    for detector in detectors().values():
        parts.append(detector.describe(host_facts, rules, any(part.gpus for part in parts)))
    gpus = [gpu for part in parts for gpu in part.gpus]
    problems = [problem for part in parts for problem in part.problems]
    fields = {name: value for part in parts for name, value in part.fields.items()}
    fields |= arch_fields(gpu.arch for gpu in gpus if gpu.arch and not gpu.left_out)
    if gpus and all(gpu.left_out for gpu in gpus):
        problems.append(_all_hidden(gpus[0]))
    target, facts = make_target(fields, rules), [fact for part in parts for fact in part.facts]
    if target.driver and not fields.get("driver"):
        facts.append(Fact("driver", target.driver, "the table of drivers"))
    return Detection(target, tuple(gpus), tuple(facts), tuple(problems))


def _all_hidden(gpu: Gpu) -> Problem:
    variable = str(gpu.left_out).split()[-1]
    return Problem("gpus-hidden", f"every GPU is {gpu.left_out}", f"Unset {variable}, or name a GPU in it.", "warning")
