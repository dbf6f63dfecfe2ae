"""Makes a bundle, or brings one up to date."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path

from packaging.version import Version

from gpuresolve.commands import planning
from gpuresolve.commands.bundle.adding import Addition
from gpuresolve.commands.bundle.layout import BundleLayout, folders_of
from gpuresolve.commands.bundle.locks import (
    earlier_contents,
    earlier_versions,
    lock_among,
    locked_targets,
    plans_of_lock,
)
from gpuresolve.commands.bundle.manifest import (
    BUNDLE,
    FORMAT,
    FORMAT_WITH_SOURCES,
    BundledEnvironment,
    Manifest,
    replacing,
)
from gpuresolve.commands.bundle.python import python_plan
from gpuresolve.commands.bundle.sources import prepare_sources
from gpuresolve.commands.bundle.split import fewest_environments
from gpuresolve.commands.bundle.tool import LAUNCHER, OLDEST_PYTHON, Tool, write_tools
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import by_platform, for_each_gpu, require_target, without_python
from gpuresolve.host.targets import choose_targets, names_a_target
from gpuresolve.lock.compare import Changes, Contents, compare
from gpuresolve.lock.validate import describe_gpus
from gpuresolve.lock.write import lock_text
from gpuresolve.model.plan import Package, Plan, has_conda_part
from gpuresolve.model.platform import narrowest
from gpuresolve.model.request import Inputs
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import write_atomically


@dataclass(frozen=True)
class Bundle:
    #: By the name of its lock.
    environments: dict[str, Plan]
    #: Of all its files; None after a dry run.
    size: int | None = None
    #: How it differs from the bundle that the folder held, if it held one.
    changes: Changes | None = None
    #: Whether it has the launcher.
    with_gpuresolve: bool = False


def prefetch(
    inputs: Inputs,
    folder: Path,
    session: Session,
    *,
    with_gpuresolve: bool = False,
    with_python: bool = False,
    add: bool = False,
) -> Bundle:
    """Solve for the configured targets, and gather every file in `folder`. With `add`, what it holds stays."""
    flags = [*["--add"] * add, *["--with-gpuresolve"] * with_gpuresolve, *["--with-python"] * with_python]
    command = shlex.join(["prefetch", *flags, "-o", str(folder)])
    earlier = Manifest.for_writing(folder / BUNDLE)
    add = add and bool(earlier.environments)
    with_gpuresolve |= add and LAUNCHER in earlier.files
    with_python |= add and any(entry.python for entry in earlier.environments)
    plans, targets, session = _plans(inputs, folder, earlier, command, session, add=add)
    # In a team's lock, a machine with no GPU beside others was named on purpose.
    for plan in plans if len(plans) == 1 else ():
        require_target(plan, session.settings)
    environments = dict(zip(_lock_names(plans), plans, strict=True))
    carried = _carried(with_gpuresolve, with_python and not all(map(has_conda_part, plans)))
    changes, size = _changes(folder, earlier, plans, carried, session), None
    if not session.settings.dry_run:
        names = (earlier.names if add else {}) | _names(targets, session.settings)
        size = _write(environments, names, folder, session, with_gpuresolve=with_gpuresolve, with_python=with_python)
    if changes and (warning := changes.warning(folder, dry_run=session.settings.dry_run)):
        session.reporter.warn(warning + ("" if add else "; prefetch --add keeps what a bundle holds"))
    return Bundle(environments, size, changes, with_gpuresolve)


def _write(
    environments: dict[str, Plan],
    names: dict[str, str],
    folder: Path,
    session: Session,
    *,
    with_gpuresolve: bool,
    with_python: bool,
) -> int:
    """Write the bundle and return its size. Each plan is replaced by one with its hashes and its built wheels."""
    pythons = earlier_versions(sorted(folder.glob("python/pylock*.toml")), session)
    layout, texts, entries = BundleLayout(folder), {}, []
    for name, plan in environments.items():
        plan, build_tools = prepare_sources(plan, session)
        environments[name] = plan = session.with_hashes(plan)
        placed = layout.place(plan, _subfolder)
        texts[name] = lock_text(placed, folder, session.settings)
        entry = BundledEnvironment(name, tuple(map(str, plan.targets)))
        if any(package.needs_building for package in plan.packages):
            placed_tools = layout.place(replace(plan, packages=build_tools), lambda _: "build-tools")
            entry = replace(entry, build_tools=layout.placed(placed_tools))
        if not has_conda_part(plan):
            folders = folders_of([*layout.placed(placed), *(entry.build_tools or ())])
            texts[re.sub(r"^pylock(.*)\.toml$", r"requirements\1.txt", name)] = _for_pip(placed, folders)
        if with_python and not has_conda_part(plan):
            entry = replace(entry, python=f"python/{name}")
            python = layout.place(python_plan(narrowest(plan.targets), session, pythons), _subfolder)
            texts[f"python/{name}"] = lock_text(python, folder / "python", session.settings)
        entries.append(entry)
    tools = _tools(list(environments.values()), session, pythons, with_python) if with_gpuresolve else []
    files = sorted({*layout.files, *texts, *(name for tool in tools for name in (tool.name, LAUNCHER))})
    format = FORMAT if all(entry.build_tools is None for entry in entries) else FORMAT_WITH_SOURCES
    with replacing(folder / BUNDLE, Manifest(format, tuple(entries), names, tuple(files)), session.reporter):
        layout.fill(session)
        if tools:
            write_tools(tools, folder, session)
        for name, text in texts.items():
            write_atomically(folder / name, text)
    return sum((folder / name).stat().st_size for name in files)


def _changes(
    folder: Path, earlier: Manifest, plans: Sequence[Plan], carried: Contents, session: Session
) -> Changes | None:
    if not earlier.environments:
        return None
    old = earlier_contents((folder / entry.lock for entry in earlier.environments), session)
    old |= _carried(LAUNCHER in earlier.files, any(entry.python for entry in earlier.environments))
    return compare(old, reduce(or_, map(Contents.of_plan, plans), carried))


def _carried(launcher: bool, python: bool) -> Contents:
    return Contents(carried=frozenset([*["the launcher"] * launcher, *["the carried Python"] * python]))


def _plans(
    inputs: Inputs, folder: Path, earlier: Manifest, command: str, session: Session, *, add: bool
) -> tuple[list[Plan], tuple[Target, ...], Session]:
    if lock := lock_among(inputs):
        if add:
            raise BadInput(f"{lock} is a whole environment, so it cannot be added to a bundle; leave out --add")
        targets, session = locked_targets(lock, session)
        return plans_of_lock(lock, inputs, targets, session), targets, session
    addition = Addition(folder, earlier, inputs, session) if add else None
    if addition:
        inputs, session = addition.inputs, addition.session
    nodes = tuple(dict.fromkeys(target for node in for_each_gpu(session) for target in choose_targets(node.detector)))
    named = nodes or (() if addition and not names_a_target(session.settings) else choose_targets(session.detector))
    by_tag = {str(target): target for target in (*addition.targets, *named)} if addition else {}
    request, session = planning.make_request(
        inputs, session, command=command, for_lock=True, targets=tuple(by_tag.values()) or named
    )

    def solve(group: tuple[Target, ...]) -> Plan:
        entries = [entry for entry in earlier.environments if any(str(target) in entry.targets for target in group)]
        if not entries and session.settings.backend == "conda":
            # conda's solver chose the Python in an earlier environment's tags.
            tags = {without_python(str(target)) for target in group}
            entries = [entry for entry in earlier.environments if tags & set(map(without_python, entry.targets))]
        preferred = earlier_versions((folder / entry.lock for entry in entries), session)
        part = replace(request, targets=group, preferred=preferred)
        # A group that is refused is split, so only a single target's refusal is ever shown.
        return (addition.solve if addition else planning.solve)(part, session, ways_out=len(group) == 1)

    # A target's name is not remembered once --gpu has split it into several.
    return fewest_environments(request.targets, solve), () if nodes else named, session


def _lock_names(plans: Sequence[Plan]) -> list[str]:
    if len(plans) == 1:
        return ["pylock.toml"]
    gpus = (describe_gpus(plan.targets) for plan in plans)
    words = [re.sub(r"\W+", "-", text.replace("+", "").replace("no GPU", "cpu")) for text in gpus]
    numbered = (
        f"{word}-{words[: n + 1].count(word)}" if words.count(word) > 1 else word for n, word in enumerate(words)
    )
    return [f"pylock.{word}.toml" for word in numbered]


def _subfolder(package: Package) -> str:
    return "conda" if package.source == "conda" else "sources" if package.needs_building else "wheels"


def _for_pip(plan: Plan, folders: Sequence[str]) -> str:
    """pip looks for a relative `--find-links` beside the requirements file."""
    wheels = {f"{package.name}=={package.version}": package.file for package in plan.packages if package.file}
    pins = sorted(f"{pin} --hash=sha256:{file.sha256}" for pin, file in wheels.items())
    return "\n".join(["--no-index", *(f"--find-links {name}" for name in folders), *pins, ""])


def _tools(plans: Sequence[Plan], session: Session, pythons: dict[str, Version], with_python: bool) -> list[Tool]:
    """One for each kind of machine. It brings a Python if the node cannot be expected to have one that runs it."""
    with_python = with_python or any(map(has_conda_part, plans))
    return [
        Tool.plan(
            target, session, pythons, with_python=with_python or target.python < OLDEST_PYTHON or target.free_threaded
        )
        for target in map(narrowest, by_platform(target for plan in plans for target in plan.targets))
    ]


def _names(targets: Sequence[Target], settings: Settings) -> dict[str, str]:
    """The named targets, so that `--target NAME` works on a node without the login node's configuration."""
    given = settings.target
    if len(given) != len(targets):
        return {}
    pairs = zip(given, targets, strict=True)
    return {name: str(target) for name, target in pairs if re.fullmatch(r"[\w-]+", name)}
