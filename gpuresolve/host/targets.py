"""Chooses the machines that a command works for: this one, or those that `--target` and the other flags describe."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from gpuresolve.host.detect.machine import HostDetector, detect_platform, with_local
from gpuresolve.host.detect.system import host_fields
from gpuresolve.host.interpreter import find_python, is_version, python_fields
from gpuresolve.host.saved_targets import TargetDescription
from gpuresolve.host.target_option import product_fields, read_target_option
from gpuresolve.model.detection import Problem
from gpuresolve.model.pythons import OLDEST_PYTHON
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.model.vendors import INSTALLED_RUNTIMES, VENDOR_NAMES, arch_kind, gpu_fields
from gpuresolve.rules.drivers import with_newest_driver
from gpuresolve.rules.products import identify
from gpuresolve.rules.tags import Fields, cpu_name, make_target, parse_field
from gpuresolve.util.errors import BadInput, Cause

#: For a Linux target that is described on another system: what today's GPU wheels ask for.
DEFAULT_GLIBC = Version("2.28")
#: A machine that has one of these commands is part of a cluster.
SCHEDULERS = ("sbatch", "qsub", "bsub")

_ADVICE = "name the machine with --target or --gpu, or pass --cpu"


def names_a_target(settings: Settings) -> bool:
    """Whether the settings describe a machine other than this one as it is."""
    return bool(settings.target or settings.gpu or settings.driver or settings.glibc)


def choose_targets(detector: HostDetector, *, python: Path | None = None) -> tuple[Target, ...]:
    """The machines that one environment must suit. `python` is that environment's interpreter, if it has one."""
    chooser = _TargetChooser(detector, python)
    descriptions = (amended for base in chooser.descriptions() for amended in chooser.with_flags(base))
    return tuple(dict.fromkeys(map(chooser.complete, descriptions)))


class _TargetChooser:
    def __init__(self, detector: HostDetector, python: Path | None) -> None:
        self.detector, self.settings, self.note = detector, detector.settings, detector.reporter.note
        self.rules, self.python = detector.rules, python

    def descriptions(self) -> list[TargetDescription]:
        if not self.settings.target:
            return [TargetDescription({}) if self.settings.gpu else self._this_machine()]
        texts, reporter = self.settings.target, self.detector.reporter
        described = [read_target_option(text, self.settings, self.rules, reporter) for text in texts]
        for text, description in zip(texts, described, strict=True):
            self._report_problems(description, text)
        return described

    def with_flags(self, base: TargetDescription) -> Iterator[TargetDescription]:
        """Apply `--gpu`, `--driver` and `--glibc` to a description. GPUs of two vendors make two machines."""
        fields = dict(base.fields)
        if glibc := self.settings.glibc:
            fields = {"os": "linux"} | fields | {"musl": None} | parse_field("glibc", glibc.strip(), "--glibc")
        # A machine with only another vendor's GPUs must not gain a driver that CUDA builds would then fit.
        arches = {kind for kind, names in VENDOR_NAMES.items() if fields.get(names.arch_field)}
        if (driver := self.settings.driver) and (self.settings.gpu or not arches or "cuda" in arches):
            fields |= {"cuda": None} | parse_field("driver", driver.strip().lower().removeprefix("r"), "--driver")
        products = [identify(name, self.rules) for value in self.settings.gpu for name in value.split(",")]
        groups = {kind: [product for product in products if arch_kind(product.arch) == kind] for kind in VENDOR_NAMES}
        if driver and products and not groups["cuda"]:
            makers = (VENDOR_NAMES[kind].maker.upper() for kind, group in groups.items() if group)
            raise BadInput(f"--driver is NVIDIA's driver, and --gpu names only {' and '.join(makers)}'s GPUs")
        for kind, group in groups.items():
            if group:
                replaced = {*gpu_fields()} - {*gpu_fields(kind)} | {VENDOR_NAMES[kind].arch_field}
                kept = {name: value for name, value in fields.items() if name not in replaced}
                if kind in INSTALLED_RUNTIMES and getattr(self.settings, kind) and not self.settings.target:
                    # The flags are all that is known of this machine, so `--rocm` also says which ROCm it has.
                    kept[kind] = self.settings.runtime
                yield replace(base, fields=product_fields(group) | kept)
        if not products:
            yield replace(base, fields=fields)

    def complete(self, described: TargetDescription) -> Target:
        """Fill in what a description leaves out. GPU fields never come from the host."""
        fields = self._with_system(described.fields) | self._python_of(described.fields)
        target = make_target(fields | {"local": self._local_of(described)}, self.rules)
        if target.sm and not target.cuda:
            target = with_newest_driver(target, self.rules)
            assumed = f"driver {target.driver} ({target.cuda})" if target.driver else str(target.cuda)
            gpus = ",".join(map(str, target.sm))
            self.note(f"assuming {assumed}, the newest for sm+{gpus}; --driver names the real one")
        elif target.cuda and not target.sm and not self.settings.cpu:
            self.note("the target names no GPU, so builds are checked against the driver alone; --gpu names one")
        return target

    def _this_machine(self) -> TargetDescription:
        detection = detect_platform(self.rules, self._requested_python, environ=self.detector.child_variables)
        is_unchanged = not names_a_target(self.settings)
        detection = with_local(detection, self._host_libraries if is_unchanged else (), self.rules)
        target = detection.target
        fields = vars(target) | {name: target.get(name) for name in gpu_fields()}
        described = TargetDescription(fields, target.local if is_unchanged else None, detection.problems)
        self._report_problems(described, "this machine")
        if self.settings.driver and target.sm:
            self.note(f"the GPUs are this machine's ({', '.join(f'sm+{sm}' for sm in target.sm)}); --gpu names others")
        if not (target.kinds or self._user_chose_builds) and (sign := _sign_of_gpus_elsewhere()):
            raise BadInput(f"no GPU is in sight, but {sign}; {_ADVICE}")
        if self.settings.python and is_version(self.settings.python) and not self.python:
            # The environment will be made from this interpreter, so its patch release is the one that counts.
            self.python = find_python(self.settings.python)
        return described

    @property
    def _user_chose_builds(self) -> bool:
        """Whether the user has said what kind of builds to use, so that no doubt about the GPUs can change it."""
        settings = self.settings
        return bool(settings.runtime or settings.driver or settings.gpu)

    def _report_problems(self, described: TargetDescription, machine: str) -> None:
        """Stop rather than take a GPU machine with a broken driver for one with no GPU."""
        problems = described.problems
        has_gpus = any(described.fields.get(names.arch_field) for names in VENDOR_NAMES.values())
        # A saved target's driver may have been repaired since, and its tag is enough to plan for.
        is_broken = not self.settings.target and any(problem.severity == "error" for problem in problems)
        if problems and (is_broken or not has_gpus) and not self._user_chose_builds:
            raise _detection_error(problems, machine)
        for problem in problems if not self.settings.cpu else ():
            self.detector.reporter.warn(f"{machine}: {problem.message}. {problem.fix}")

    def _with_system(self, given: Fields) -> Fields:
        if "os" in given and "cpu" in given and (given["os"] != "linux" or given.get("glibc") or given.get("musl")):
            return given
        host = host_fields()
        names_gpus = any(given.get(name) for name in gpu_fields())
        needs_linux = given.get("glibc") or given.get("musl") or (names_gpus and host["os"] == "macos")
        system = given.get("os") or ("linux" if needs_linux else host["os"])
        cpu = "x86_64" if host["os"] == "macos" and system != "macos" else host["cpu"]
        fields = {"os": system, "cpu": cpu} | given
        if system == "macos" and not given.get("macos"):
            fields["macos"] = host.get("macos")
        if system == "linux" and not (given.get("glibc") or given.get("musl")):
            fields |= {name: host[name] for name in ("glibc", "musl") if name in host} or {"glibc": DEFAULT_GLIBC}
        if self.settings.gpu and not self.settings.target and cpu_name(fields["cpu"], system) != cpu:
            self.note(f"the target's processor is {fields['cpu']}, the only one that its GPU comes with")
        return fields

    def _python_of(self, given: Fields) -> Fields:
        """`--python`, else the description's, else the environment's, else the one that runs gpuresolve."""
        if self.settings.python or "python" not in given:
            fields, _ = self._requested_python
        else:
            fields = {name: given[name] for name in ("python", "free_threaded")}
        if self.python and len(fields["python"].release) == 2:
            actual, _ = self._environment_python
            same = actual["python"].release[:2] == fields["python"].release
            fields = actual if same and actual["free_threaded"] == fields["free_threaded"] else fields
        if fields["python"] < OLDEST_PYTHON and (self.settings.python or not self.python):
            raise BadInput(f"Python {fields['python']} is too old: environments need {OLDEST_PYTHON} or newer")
        return fields

    @cached_property
    def _requested_python(self) -> tuple[Fields, str]:
        return python_fields(self.settings.python) if self.settings.python else self._environment_python

    @cached_property
    def _environment_python(self) -> tuple[Fields, str]:
        return python_fields(None, self.python)

    def _local_of(self, described: TargetDescription) -> tuple[LocalLibrary, ...]:
        if self.settings.local == "never":
            return ()
        if described.local is not None:
            return described.local
        return self._host_libraries if self.settings.prefers_local else ()

    @cached_property
    def _host_libraries(self) -> tuple[LocalLibrary, ...]:
        return self.detector.local_libraries()


def _sign_of_gpus_elsewhere() -> str | None:
    if os.environ.get("NVIDIA_REQUIRE_CUDA"):
        return "this looks like a CUDA image (NVIDIA_REQUIRE_CUDA is set)"
    scheduler = next(filter(shutil.which, SCHEDULERS), None)
    return scheduler and f"this looks like a cluster's login node ({scheduler} is on PATH)"


def _detection_error(problems: Sequence[Problem], machine: str) -> BadInput:
    first = min(problems, key=lambda problem: problem.severity != "error")
    reasons = [Cause(first.code, first.fix), Cause(first.code, f"To go on regardless, {_ADVICE}.")]
    return BadInput(f"cannot tell which builds {machine} runs: {first.message}", reasons)
