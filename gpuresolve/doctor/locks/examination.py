"""Opens a lock of any known kind, and checks it against each target."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from gpuresolve.doctor.findings import Diagnosis, Finding
from gpuresolve.doctor.locks.checks import Checks
from gpuresolve.doctor.locks.selection import Choices, Selection
from gpuresolve.fetch.inspection import Inspector
from gpuresolve.host.detect.machine import HostDetector
from gpuresolve.host.targets import choose_targets, names_a_target
from gpuresolve.lock.facts import Facts, facts_of
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text, read_toml
from gpuresolve.util.reporter import Reporter


class _Reader(Protocol):
    def select(self, target: Target, choices: Choices) -> Iterator[Selection]: ...


def check_lock(
    path: Path, choices: Choices, settings: Settings, detector: HostDetector, inspector: Inspector
) -> Diagnosis:
    """Nothing is installed or built. Parts of a wheel are fetched only if the variant index does not know it."""
    rules, reporter = inspector.rules, inspector.reporter
    with _well_formed(path):
        reader, fix_options = _open(path, choices, settings, rules)
    targets = [target.without_gpus() if settings.cpu else target for target in choose_targets(detector)]
    if not (settings.cpu or names_a_target(settings) or targets[0].kinds):
        reporter.warn("this machine has no GPU, so none was checked; name one with --target or --gpu")

    def facts_for(selection: Selection) -> Facts:
        if selection.own:
            return Facts(selection.packages, {})
        return facts_of(selection.packages, [selection.target], inspector)

    findings: list[Finding] = []
    checked: list[str] = []
    with reporter.working(f"checking {path}"):
        for target in targets:
            with _well_formed(path):
                selections = list(reader.select(target, choices))
            checks = [
                (part, Checks(part, facts_for(part), settings, rules, inspector.index, fix_options))
                for part in selections
            ]
            for selection, found in _applicable(checks, target, choices, reporter):
                checked.append(str(selection.target))
                where = [f"environment {selection.environment}"] * bool(selection.environment)
                where += [f"on {target}"] * (len(targets) > 1)
                prefix = f"{' '.join(where).capitalize()}: " if where else ""
                findings += [replace(finding, message=prefix + finding.message) for finding in found]
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error")
    return Diagnosis(path, tuple(dict.fromkeys(checked)), tuple(ordered))


def _applicable(
    checks: list[tuple[Selection, Checks]], target: Target, choices: Choices, reporter: Reporter
) -> list[tuple[Selection, list[Finding]]]:
    """A lock may have environments for the CPU and for GPUs. Unless they are named, each is checked for its own."""
    suited = [pair for pair in checks if pair[1].runtimes and pair[1].uses_gpu == bool(target.kinds)]
    results = []
    for selection, check in checks:
        if suited and check.runtimes and (selection, check) not in suited and not choices.environments:
            if selection.environment:
                meant_for = "GPUs" if check.uses_gpu else "the CPU"
                reporter.note(f"the environment {selection.environment} is for {meant_for}, and was left out")
        else:
            results.append((selection, list(check.findings())))
    return results


def _open(path: Path, choices: Choices, settings: Settings, rules: Rules) -> tuple[_Reader, tuple[str, ...]]:
    """Files are told apart by their contents. Also return the options of `resolve` that suit the lock's tool."""
    text = read_text(path)
    if any(line.startswith("environments:") for line in text.splitlines()):
        import yaml

        from gpuresolve.doctor.locks.pixi_lock import PixiLock

        try:
            # The base loader keeps every value as text, so a version such as 1.10 is not read as a number.
            document = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        except (yaml.YAMLError, RecursionError) as error:
            raise BadInput(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        return PixiLock(path, document), ()
    if choices.environments:
        raise BadInput(f"--environment is for a pixi.lock, and {path} is not one")
    document = read_toml(path)
    if "lock-version" in document:
        from gpuresolve.doctor.locks.pylock import Pylock

        return Pylock(path, settings, rules), ()
    if "version" in document and "requires-python" in document:
        from gpuresolve.doctor.locks.uv_lock import UvLock

        return UvLock(path, document), ("--format", "uv")
    raise BadInput(f"{path} is not a uv.lock, a pylock.toml or a pixi.lock")


@contextmanager
def _well_formed(path: Path) -> Iterator[None]:
    """Tools write these files, so one of another shape was damaged, as by a merge."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise BadInput(f"{path} is damaged ({problem}); have its tool write it again") from error
