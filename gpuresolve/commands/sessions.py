"""Starts the session that a command works in, for both front ends."""

import os
from dataclasses import replace

from gpuresolve.commands.session import Session
from gpuresolve.model.settings import ProjectPython, Settings
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter


def new_session(settings: Settings, reporter: Reporter | None) -> Session:
    if isinstance(settings.python, ProjectPython):
        settings = replace(settings, python=_harmless_python(settings.python))
    return Session(_with_named_prefix(settings) if settings.env_name is not None else settings, reporter)


def _with_named_prefix(settings: Settings) -> Settings:
    """A named environment is conda's, so one that is new is made by the conda back end."""
    from gpuresolve.fetch.conda.condarc import read_config
    from gpuresolve.host.conda_names import prefix_named

    if settings.prefix:
        raise BadInput("give only one of --name and --prefix")
    prefix = prefix_named(settings.env_name or "", read_config())
    backend = settings.backend or (None if os.path.isdir(prefix / "conda-meta") else "conda")
    return replace(settings, prefix=prefix, env_name=None, backend=backend)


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
