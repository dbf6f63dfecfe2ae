"""Merges the inputs, flags and targets that a lock remembers with those of this command."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from gpuresolve.commands.flags import flags_given
from gpuresolve.commands.project.layout import Project
from gpuresolve.commands.session import Session
from gpuresolve.commands.targets import TARGET_SETTINGS, for_each_gpu, for_targets, without_python
from gpuresolve.host.interpreter import pinned_python
from gpuresolve.host.targets import choose_targets
from gpuresolve.lock.load import Lock
from gpuresolve.lock.tables import PROJECT_TOOL
from gpuresolve.model.pythons import allows_python, with_nearest_pythons
from gpuresolve.model.request import Inputs
from gpuresolve.model.settings import NO_RUNTIME, Settings, names_python, project_settings
from gpuresolve.model.target import LocalLibrary, Target
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text
from gpuresolve.util.redaction import redact_all
from gpuresolve.util.schema import decode, encode

INDEX_SETTINGS = ("index_url", "extra_index_url", "find_links", "only_binary", "no_binary", "no_index")
#: The settings besides the targets that decide what is locked.
RESOLVER_SETTINGS = (
    *NO_RUNTIME,
    *("backend", "channel", "local", "allow", "pre", "retarget", "relax", "strict", "exclude_newer", "index_strategy"),
    *(*INDEX_SETTINGS, "no_vendor_indexes"),
)
_TARGET_LINE = "machine setting "

#: Each target's tag, and the local libraries that were detected or saved with it, which a tag cannot say.
Machines = dict[str, tuple[LocalLibrary, ...]]


def recall_inputs(given: Inputs, earlier: Lock | None) -> Inputs:
    """The remembered inputs. Each kind that is given replaces them, and requirements replace them all."""
    if given.requirements or given.files or not (earlier and earlier.project):
        return given
    remembered = decode(Inputs, earlier.project.inputs, earlier.path, f"tool.{PROJECT_TOOL}.inputs")
    return replace(remembered, **{name: value for name, value in vars(given).items() if value})


def inputs_to_remember(inputs: Inputs) -> dict[str, tuple[str, ...]]:
    return {name: tuple(map(_relative, values)) for name, values in vars(inputs).items() if values}


def recall_settings(session: Session, earlier: Lock | None) -> tuple[Session, dict[str, Any]]:
    """The session under the remembered flags, which yield to this command's, and all the flags to remember now."""
    given, remembered = flags_given(session, RESOLVER_SETTINGS), {}
    if earlier and earlier.project:
        table = {name: value for name, value in earlier.project.settings.items() if name in RESOLVER_SETTINGS}
        settings = decode(Settings, table, earlier.path, f"tool.{PROJECT_TOOL}.settings")
        replaced = {*given, *(NO_RUNTIME if given.keys() & NO_RUNTIME else ())}
        remembered = {name: getattr(settings, name) for name in table if name not in replaced}
    # A lock holds no credentials, so an address that the user has configured with some stays as it is.
    restored = {
        name: value for name, value in remembered.items() if encode(value) != _stored(getattr(session.settings, name))
    }
    if restored.keys() & NO_RUNTIME:
        restored = NO_RUNTIME | restored
    return session.amended(**restored), {name: _stored(value) for name, value in sorted((remembered | given).items())}


def recall_targets(
    project: Project, session: Session, earlier: Lock | None, added: Sequence[str], python: Path | None
) -> Machines:
    """The tags to lock for: those of flags, else of the project's settings, else the lock's, else this machine's.

    Settings may leave part of a target to the host. So that all hosts agree, they count only when they have changed.
    """
    remembered, summary = targets_in(earlier), earlier.project.summary if earlier and earlier.project else ()
    is_unchanged = {line for line in summary if line.startswith(_TARGET_LINE)} == set(target_settings_summary())
    given = {name: value for name, value in project_settings().items() if not is_unchanged}
    given |= flags_given(session, TARGET_SETTINGS)
    if remembered and not given.keys() & {"target", "gpu"}:
        amendments = {
            name: getattr(session.settings, name) if name in given else None for name in ("driver", "glibc", "python")
        }
        pinned = pinned_python()
        if pinned and f".python-version {pinned}" not in summary and len(set(map(_python_field, remembered))) == 1:
            amendments["python"] = amendments["python"] or pinned
        tags = _tags(project, session.amended(target=remembered, gpu=(), **amendments), None)
    else:
        tags = _tags(project, session, python)
    for text in added:
        tags |= _tags(project, for_targets(session, [text]), None, default_python=_python_field(next(iter(tags))))
    return tags


def target_settings_summary() -> Iterator[str]:
    """What the project's own settings say of its targets, with the contents of the files that they name."""
    configured = project_settings()
    for name in TARGET_SETTINGS:
        value = configured.get(name, ())
        for text in [value] if isinstance(value, str) else value:
            target_or_file = configured.get("targets", {}).get(text, text) if name == "target" else text
            is_file = name == "target" and os.path.isfile(target_or_file)
            contents = f" {digest(read_text(Path(target_or_file)).split())}" if is_file else ""
            yield f"{_TARGET_LINE}{name} {_relative(target_or_file)}{contents}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def targets_in(lock: Lock | None) -> tuple[str, ...]:
    table = lock and (lock.project or lock.header)
    return table.targets if table else ()


def _tags(project: Project, session: Session, python: Path | None, default_python: str | None = None) -> Machines:
    tags: Machines = {}
    is_conda = project.is_conda or session.settings.backend == "conda"
    # Each `--target` is a machine of its own, and so is each GPU of several that `--gpu` names.
    machines = [session.amended(target=(text,)) for text in session.settings.target] or for_each_gpu(session)
    for machine in machines or [session]:
        is_named = names_python(machine.settings) or any(map(os.path.isfile, machine.settings.target))
        if not (is_named or is_conda or (python and not pinned_python())):
            machine = machine.amended(python=default_python or pinned_python())
        for target in choose_targets(machine.detector, python=python):
            if is_conda and not names_python(machine.settings):
                tags[without_python(str(target))] = target.local
                continue
            if project.requires_python:
                target = _with_required_python(target, project.requires_python, is_fixed=is_named or bool(python))
            exact = f"python+{target.python}{'t' * target.free_threaded}"
            tags[str(target).replace(f"python+{target.python_minor}", exact)] = target.local
    return tags


def _with_required_python(target: Target, specifier: SpecifierSet, *, is_fixed: bool) -> Target:
    for candidate in [target] if is_fixed else with_nearest_pythons(target):
        if allows_python(specifier, candidate.python):
            return candidate
    raise BadInput(f"the project needs Python {specifier}, and {target} has {target.python}; name one with --python")


def _python_field(tag: str) -> str | None:
    field = re.search(r"python\+([^-]+)", tag)
    return field[1] if field else None


def _stored(value: Any) -> Any:
    is_list = isinstance(value, tuple)
    return redact_all([*map(_relative, value)] if is_list else _relative(value) if isinstance(value, str) else value)


def _relative(value: object) -> str:
    """A path inside the project as seen from it, so that the lock serves in any checkout."""
    path = Path(str(value))
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else str(value)
