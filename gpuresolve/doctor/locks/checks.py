"""The findings for what one lock would install on one target."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from packaging.version import Version

from gpuresolve.compat.gpu_use import has_gpu_name, needs_torch
from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.compat.policy import Policy
from gpuresolve.compat.torch_symbols import comparable_symbols, incompatibility_in, match_indexed
from gpuresolve.doctor.findings import Finding, error_if
from gpuresolve.doctor.locks.selection import Selection
from gpuresolve.fetch.inspection import Inspector
from gpuresolve.lock.facts import Facts, facts_of
from gpuresolve.lock.foreign import conflicting_builds, frameworks_first, runtimes_of, validate_each_runtime
from gpuresolve.lock.validate import library_in, with_allowed
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Plan
from gpuresolve.model.settings import Settings
from gpuresolve.rules.libraries import key_of, library_of
from gpuresolve.util.wording import listing

_MAX_NAMES = 6


class Checks:
    """Checks the packages that one lock selects for one target."""

    def __init__(self, selection: Selection, settings: Settings, inspector: Inspector, fix_options: tuple[str, ...]):
        """`fix_options` make `resolve` answer in the terms of the tool that wrote the lock."""
        self.selection, self._settings, self._fix_options = selection, settings, fix_options
        self._rules, self._index = inspector.rules, inspector.index
        packages = selection.packages
        self._facts = Facts(packages, {}) if selection.own else facts_of(packages, [selection.target], inspector)
        self._packages = frameworks_first(self._facts.packages, self._rules)
        self.runtimes = runtimes_of(self._packages, self._rules)

    @property
    def uses_gpu(self) -> bool:
        return any(runtime != CPU for runtime in self.runtimes)

    def findings(self) -> Iterator[Finding]:
        selection = self.selection
        if selection.unsupported:
            message = f"The lock cannot be installed: {selection.unsupported}."
            yield Finding("wrong-platform", "error", message, self._fix(()))
            return
        for package, reason in selection.without_file:
            message = f"{reason.about(f'{package.name} {package.version}')}, and the lock has no source for it."
            yield Finding(reason.doctor_code or reason.code, "error", message, self._fix((package.name,)))
        yield from self._incompatible_builds()
        yield from self._extensions()
        yield from self._unchecked()

    def _incompatible_builds(self) -> Iterator[Finding]:
        target, rules, own = self.selection.target, self._rules, self.selection.own
        plan = with_allowed(Plan((target,), None, self._packages), self._settings)
        validation = own.validation if own else validate_each_runtime(plan, rules)
        if own and own.leaves_gpu_unused:
            message = "The lock was made for the CPU, so it was not checked against any GPU."
            yield Finding("cpu-build", "warning", message, self._fix(()))
        causes, warnings = validation.causes, validation.warnings
        wheels = tuple(package for package in plan.packages if package.record is None)
        causes += () if own else conflicting_builds(replace(plan, packages=wheels), rules)
        # What is wrong with an optional library can wait until the rest runs.
        yield from (Finding("limited-gpu-support", "warning", f"{text}.", "") for text in warnings if not causes)
        codes = _doctor_codes(Incompatibility)
        by_code = attrgetter("code")
        for code, group in groupby(sorted(dict.fromkeys(causes), key=by_code), by_code):
            # One old driver rejects a framework and a dozen of its libraries, which is one thing to fix.
            first, *rest = group
            names = tuple(dict.fromkeys(cause.package for cause in (first, *rest) if cause.package))
            also = f" This kind of fault also affects {listing(names[1:])}." if names[1:] else ""
            yield Finding(codes.get(code, code), "error", first.message + also, self._fix(names), names)

    def _extensions(self) -> Iterator[Finding]:
        """Compiled extensions that import symbols which the locked torch does not export."""
        wheels = {package.name: package for package in self._packages if package.record is None}
        if "torch" not in wheels:
            return
        torch, policy = Version(wheels["torch"].version), Policy(self._rules, self._settings.allow)
        exports, platform = self._index.torch_exports, self.selection.target.platform
        for name, linkage in self._facts.linkages.items():
            symbols = comparable_symbols(linkage, wheels[name].runtime)
            if reason := incompatibility_in(match_indexed(symbols, torch, platform, exports, self._rules), torch):
                key = key_of(name, self._rules)
                severity = error_if(policy.decide(name, key, [reason], unused=not needs_torch(linkage)).is_rejected)
                message = f"{reason.about(f'{name} {wheels[name].version}')}."
                yield Finding("mixed-builds", severity, message, self._fix((name,)), (name,))

    def _unchecked(self) -> Iterator[Finding]:
        for package in self._packages:
            if package.basis == "unchecked":
                name = f"{package.name} {package.version}"
                message = f"The GPU code of {name} was not checked: {package.unchecked_reason}."
                yield Finding("unchecked", "warning", message, "", (package.name,))
        for option, names in self.selection.unselected:
            if gpu := sorted(name for name in names if library_of(name, self._rules) or has_gpu_name(name)):
                yield Finding("unchecked", "warning", f"Only with {option} is {listing(gpu, limit=2)} checked.", "")

    def _fix(self, at_fault: tuple[str, ...]) -> str:
        """The command that shows which builds do run. It is for the lock's own tool to change the lock."""
        rules = self._rules
        names: list[str] = []
        for package in self._packages:
            key, library = library_in(package, rules) or (package.name, None)
            is_framework = package.build and library and library.is_framework
            if is_framework or (package.name in at_fault and not (library and library.role != "extension" and names)):
                # A library's name lets the solver choose among its distributions.
                names.append(key if package.record or (library and library.request) else package.name)
        wanted = list(dict.fromkeys(names or at_fault))[:_MAX_NAMES] or ["-r", "pyproject.toml"]
        is_conda = any(package.record and package.name in at_fault for package in self._packages)
        options = ("--backend", "conda") if is_conda else self._fix_options
        return shlex.join(["gpuresolve", "resolve", *wanted, "--target", str(self.selection.target), *options])


def _doctor_codes(kind: type[Incompatibility]) -> dict[str, str]:
    codes = {kind.code: kind.doctor_code} if kind.doctor_code else {}
    for subclass in kind.__subclasses__():
        codes |= _doctor_codes(subclass)
    return codes
