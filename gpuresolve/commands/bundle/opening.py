"""Picks the node's environment from a bundle. It reads the bundle and never writes to it."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuresolve.commands.bundle.manifest import BUNDLE, Manifest, Offer
from gpuresolve.fetch.session import Session
from gpuresolve.host.interpreter import find_python, is_version
from gpuresolve.lock.load import Lock
from gpuresolve.lock.node import Node, gpu_tag, has_conda_part, has_gpu
from gpuresolve.lock.replay import Trial
from gpuresolve.lock.validate import gpus_of
from gpuresolve.model.build import CPU
from gpuresolve.model.plan import Artifact, Package, Plan
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput, Cause, Fault, Refusal, WayOut
from gpuresolve.util.urls import local_path

_MEND = "copy the bundle again, or run its prefetch command again"


def open_bundle(path: Path, session: Session, *, python: Path | None = None) -> tuple[Plan, Session]:
    """The plan for this node, and the offline context to install it in.

    Every file is checked to be there at its full size. Hashes are left to the installer, which checks them as it
    unpacks, before it touches the environment. `python` is the interpreter of the environment, if that exists.
    """
    manifest = _manifest(path)
    session = session.amended(offline=True, targets=manifest.names | session.settings.targets)
    node = Node.find(session, python)
    trials = {Trial(_lock(path / offer.lock), node, session): offer for offer in manifest.environments}
    trial = _choose(list(trials), node, path, cpu=session.settings.cpu)
    plan = trial.accepted(str(path))
    if len(trials) > 1:
        session.reporter.note(f"of the bundle's {len(trials)} environments, using {trial.lock.path.name}")
    asked = session.settings.python
    if python is None and (asked is None or is_version(asked)):
        plan = _with_python(plan, trials[trial], path, session.rules)
    if problems := [problem for p in plan.packages if p.file and (problem := _check(p, p.file))]:
        more = f", and {len(problems) - 1} more files are missing or damaged" if problems[1:] else ""
        raise Fault(f"{problems[0].message}{more}; {_MEND}", problems[1:])
    return plan, session


def _manifest(path: Path) -> Manifest:
    if not path.is_dir():
        raise BadInput(f"{path} is not a bundle: {'it is not a' if path.exists() else 'there is no such'} folder")
    if not (path / BUNDLE).exists():
        raise BadInput(f"{path} is not a bundle: it has no {BUNDLE}; `gpuresolve prefetch` makes one")
    manifest = Manifest.load(path / BUNDLE)
    if not manifest.environments:
        raise Fault(f"{path} is unfinished; run its prefetch command again, which resumes")
    return manifest


def _lock(file: Path) -> Lock:
    if not file.exists():
        raise Fault(f"{file} is missing; {_MEND}")
    try:
        lock = Lock.load(file)
    except BadInput as error:
        raise Fault(f"{error}; {_MEND}") from error
    if lock.header is None:
        raise Fault(f"{file} is damaged: it has no [tool.gpuresolve]; {_MEND}")
    return lock


def _choose(trials: Sequence[Trial], node: Node, path: Path, *, cpu: bool) -> Trial:
    suited = [trial for trial in trials if not trial.verdict.mismatch]
    if not suited:
        raise trials[0].refusal(str(path)) if len(trials) == 1 else _refusal(trials, node, path)
    suited.sort(key=lambda trial: trial.made.targets[0].python_minor != node.targets[0].python_minor)
    if node.sees_gpu and not cpu:
        return min(
            suited, key=lambda trial: (not _made_for(trial), trial.made.runtime == CPU, len(trial.verdict.warnings))
        )
    without_gpu = [trial for trial in suited if not all(map(has_gpu, trial.made.targets))]
    if without_gpu or cpu or len({gpus_of(trial.made.targets) for trial in suited}) == 1:
        return (without_gpu or suited)[0]
    install = ("gpuresolve", "install", "--from", str(path), "--target")
    ways = [
        WayOut(f"for {gpus_of([t])}", shlex.join([*install, gpu_tag(t)]))
        for trial in suited
        for t in trial.made.targets
    ]
    raise BadInput(f"no GPU in sight, and {path} holds {len(suited)} environments; name the target", ways_out=ways)


def _made_for(trial: Trial) -> bool:
    return any(
        (made.sm, made.gfx) == (target.sm, target.gfx) for made in trial.made.targets for target in trial.targets
    )


def _refusal(trials: Sequence[Trial], node: Node, path: Path) -> Refusal:
    """Environments for another platform are beside the point while there is one for this."""
    near = [trial for trial in trials if trial.verdict.causes] or trials
    mismatches = [trial.verdict.mismatch for trial in near if trial.verdict.mismatch]
    made, found = (dict.fromkeys(side) for side in zip(*mismatches, strict=True))
    causes = [
        replace(cause, message=f"{trial.lock.path.name}: {cause.message}")
        for trial in near
        for cause in trial.verdict.causes[:1]
    ]
    return Refusal(f"{path} was made for {' or '.join(made)}, {node.title} has {' and '.join(found)}", causes)


def _with_python(plan: Plan, offer: Offer, path: Path, rules: Rules) -> Plan:
    """A carried Python goes into the environment, which then needs neither the bundle nor the node's Python."""
    if offer.python:
        return replace(plan, packages=(*_lock(path / offer.python).plan(rules).packages, *plan.packages))
    wanted = plan.targets[0].python_minor
    if not has_conda_part(plan) and find_python(wanted) is None:
        advice = "Load that Python's module, give its path with --python, or run prefetch again with --with-python."
        raise Refusal(
            f"{path} was made for python+{wanted}, and this node has no Python {wanted}", [Cause("python", advice)]
        )
    return plan


def _check(package: Package, file: Artifact) -> Cause | None:
    place = local_path(file.url)
    if place is None or not place.is_file():
        return Cause("missing-file", f"{place or file.filename} is missing", package.name)
    if file.size is not None and (found := place.stat().st_size) != file.size:
        return Cause("damaged-file", f"{place} is damaged: it has {found} bytes of {file.size}", package.name)
    return None
