"""Picks the node's environment from a bundle. It reads the bundle and never writes to it."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuresolve.commands.bundle.manifest import BUNDLE, BundledEnvironment, Manifest
from gpuresolve.commands.session import Session
from gpuresolve.host.interpreter import find_python, is_version
from gpuresolve.lock.load import Lock
from gpuresolve.lock.node import Node, gpu_tag
from gpuresolve.lock.replay import CheckedLock
from gpuresolve.lock.validate import describe_gpus
from gpuresolve.model.plan import Package, Plan, has_conda_part
from gpuresolve.rules.loader import Rules
from gpuresolve.util.errors import BadInput, Cause, Fault, Refusal, WayOut
from gpuresolve.util.hashes import sha256_of
from gpuresolve.util.urls import local_path

_ADVICE = "copy the bundle again, or run its prefetch command again"


def open_bundle(path: Path, session: Session, *, python: Path | None = None) -> tuple[Plan, Session]:
    """The plan for this node, and the offline session to install it in.

    Every file is checked to be there at its full size. Hashes are left to the installer, which checks them as it
    unpacks, before it touches the environment. `python` is the interpreter of the environment, if that exists.
    """
    manifest = _manifest(path)
    session = session.amended(offline=True, targets=manifest.names | session.settings.targets)
    node = Node.find(session.detector, python)
    locks = {
        CheckedLock(_lock(path / entry.lock), node, session.settings, session.rules): entry
        for entry in manifest.environments
    }
    checked = _choose(list(locks), node, path, cpu=session.settings.cpu)
    plan = session.lock_reader.accept(checked, str(path))
    if len(locks) > 1:
        session.reporter.note(f"of the bundle's {len(locks)} environments, using {checked.lock.path.name}")
    if python is None and (session.settings.python is None or is_version(session.settings.python)):
        plan = _with_python(plan, locks[checked], path, session.rules)
    if problems := [problem for package in plan.packages if (problem := _file_problem(package))]:
        more = f", and {len(problems) - 1} more files are missing or damaged" if problems[1:] else ""
        raise Fault(f"{problems[0].message}{more}; {_ADVICE}", problems[1:])
    build_tools = locks[checked].build_tools
    return plan, session if build_tools is None else _building_from(path, build_tools, session)


def _building_from(path: Path, build_tools: Mapping[str, str], session: Session) -> Session:
    """The session in which builds get the bundle's tools and no others."""
    for name, sha256 in build_tools.items():
        if not (path / name).is_file():
            raise Fault(f"{path / name} is missing; {_ADVICE}")
        if sha256_of(path / name) != sha256:
            raise Fault(f"{path / name} is damaged: it has the wrong hash; {_ADVICE}")
    wheels = tuple(str((path / name).resolve()) for name in build_tools)
    return session.amended(no_index=True, find_links=wheels, exclude_newer=None)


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
        raise Fault(f"{file} is missing; {_ADVICE}")
    try:
        lock = Lock.load(file)
    except BadInput as error:
        raise Fault(f"{error}; {_ADVICE}") from error
    if lock.header is None:
        raise Fault(f"{file} is damaged: it has no [tool.gpuresolve]; {_ADVICE}")
    return lock


def _choose(locks: Sequence[CheckedLock], node: Node, path: Path, *, cpu: bool) -> CheckedLock:
    usable = [checked for checked in locks if not checked.validation.mismatch]
    if not usable:
        raise locks[0].refusal(str(path)) if len(locks) == 1 else _refusal(locks, node, path)
    best = min(usable, key=CheckedLock.distance)
    is_for_cpu = cpu or not all(target.gpus for target in best.locked.targets)
    if node.sees_gpu or is_for_cpu or len({describe_gpus(checked.locked.targets) for checked in usable}) == 1:
        return best
    install = ("gpuresolve", "install", "--from", str(path), "--target")
    ways = [
        WayOut(f"for {describe_gpus([target])}", shlex.join([*install, gpu_tag(target)]))
        for checked in usable
        for target in checked.locked.targets
    ]
    raise BadInput(f"no GPU in sight, and {path} holds {len(usable)} environments; name the target", ways_out=ways)


def _refusal(locks: Sequence[CheckedLock], node: Node, path: Path) -> Refusal:
    """Environments for other platforms are not mentioned if the bundle has one for this platform."""
    same_platform = [checked for checked in locks if checked.validation.causes] or locks
    mismatches = [checked.validation.mismatch for checked in same_platform if checked.validation.mismatch]
    made_for, present = (dict.fromkeys(side) for side in zip(*mismatches, strict=True))
    causes = [
        replace(cause, message=f"{checked.lock.path.name}: {cause.message}")
        for checked in same_platform
        for cause in checked.validation.causes[:1]
    ]
    return Refusal(f"{path} was made for {' or '.join(made_for)}, {node.title} has {' and '.join(present)}", causes)


def _with_python(plan: Plan, entry: BundledEnvironment, path: Path, rules: Rules) -> Plan:
    """A carried Python goes into the environment, which then needs neither the bundle nor the node's Python."""
    if entry.python:
        return replace(plan, packages=(*_lock(path / entry.python).plan(rules).packages, *plan.packages))
    wanted = plan.targets[0].python_minor
    if not has_conda_part(plan) and find_python(wanted) is None:
        advice = "Load that Python's module, give its path with --python, or run prefetch again with --with-python."
        raise Refusal(
            f"{path} was made for python+{wanted}, and this node has no Python {wanted}", [Cause("python", advice)]
        )
    return plan


def _file_problem(package: Package) -> Cause | None:
    if (file := package.file) is None:
        return None
    place = local_path(file.url)
    if place is None or not place.is_file():
        return Cause("missing-file", f"{place or file.filename} is missing", package.name)
    if file.size is not None and (actual_size := place.stat().st_size) != file.size:
        return Cause("damaged-file", f"{place} is damaged: it has {actual_size} bytes of {file.size}", package.name)
    return None
