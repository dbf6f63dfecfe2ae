"""Starts the session that a command works in, for both front ends."""

import os
from dataclasses import replace

from gpuresolve.fetch.session import Session
from gpuresolve.model.settings import ProjectPython, Settings
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter


def new_session(settings: Settings, reporter: Reporter | None) -> Session:
    if isinstance(settings.python, ProjectPython):
        settings = replace(settings, python=_harmless_python(settings.python))
    return Session(settings, reporter)


def _harmless_python(python: ProjectPython) -> str:
    """An interpreter that a project names stands only for its version, unless the user has it on PATH anyway."""
    from gpuresolve.host.interpreter import is_users_own, is_version, version_named

    if is_version(python):
        return str(python)
    beside = python.file.parent / python
    wanted = str(beside if os.path.exists(beside) else python)
    try:
        return wanted if is_users_own(wanted) else version_named(wanted)
    except BadInput as error:
        raise BadInput(
            f"{python.file}: python: {error}. A program that a project's settings name is never run;"
            ' write a version such as "3.12", or pass --python'
        ) from None
