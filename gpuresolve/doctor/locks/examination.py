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

    findings: list[Finding] = []
    checked: list[str] = []
    with reporter.working(f"checking {path}"):
        for target in targets:
            with _well_formed(path):
                selections = list(reader.select(target, choices))
            checks = [Checks(selection, settings, inspector, fix_options) for selection in selections]
            for check in checks if choices.environments else _meant_for(target, checks, reporter):
                selection = check.selection
                checked.append(str(selection.target))
                where = [f"environment {selection.environment}"] * bool(selection.environment)
                where += [f"on {target}"] * (len(targets) > 1)
                prefix = f"{' '.join(where).capitalize()}: " if where else ""
                findings += [replace(finding, message=prefix + finding.message) for finding in check.findings()]
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error")
    return Diagnosis(path, tuple(dict.fromkeys(checked)), tuple(ordered))


def _meant_for(target: Target, checks: list[Checks], reporter: Reporter) -> Iterator[Checks]:
    """Where a lock has environments for the CPU and for GPUs, leave out those of the other kind than the target."""
    other_kind = [check for check in checks if check.runtimes and check.uses_gpu != bool(target.kinds)]
    has_own_kind = any(check.runtimes and check not in other_kind for check in checks)
    for check in checks:
        if not (has_own_kind and check in other_kind):
            yield check
        elif name := check.selection.environment:
            kind = "GPUs" if check.uses_gpu else "the CPU"
            reporter.note(f"the environment {name} is for {kind}, and was left out")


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
