"""Starts the session of a command or an API call, and releases all that it holds when that ends."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace

from gpuresolve.commands.session import Session
from gpuresolve.model.settings import ProjectPython, Settings
from gpuresolve.util.errors import BadInput
from gpuresolve.util.limits import refusing_long_numbers
from gpuresolve.util.reporter import Reporter


@contextmanager
def running(settings: Settings, reporter: Reporter | None, *, reads_configuration: bool = True) -> Iterator[Session]:
    """The session to work in. Under `no_cache` its cache is a folder that goes away afterwards."""
    if isinstance(settings.python, ProjectPython):
        settings = replace(settings, python=_trusted_python(settings.python))
    if settings.env_name is not None:
        settings = _with_named_prefix(settings)
    with (
        refusing_long_numbers(),
        closing(Session(settings, reporter, reads_configuration=reads_configuration)) as session,
        session.temporary_cache() if settings.no_cache else nullcontext(session) as session,
    ):
        yield session


def _with_named_prefix(settings: Settings) -> Settings:
    """A named environment is conda's, so one that is new is made by the conda back end."""
    from gpuresolve.fetch.conda.condarc import read_config
    from gpuresolve.host.conda_names import prefix_named

    if settings.prefix:
        raise BadInput("give only one of --name and --prefix")
    prefix = prefix_named(settings.env_name or "", read_config())
    backend = settings.backend or (None if os.path.isdir(prefix / "conda-meta") else "conda")
    return replace(settings, prefix=prefix, env_name=None, backend=backend)


def _trusted_python(python: ProjectPython) -> str:
    """An interpreter that a project names stands only for its version, unless the user has it on PATH anyway."""
    from gpuresolve.host.interpreter import is_users_own, is_version, version_named

    if is_version(python):
        return str(python)
    beside = python.file.parent / python
    program = str(beside if os.path.exists(beside) else python)
    try:
        return program if is_users_own(program) else version_named(program)
    except BadInput as error:
        raise BadInput(
            f"{python.file}: python: {error}. A program that a project's settings name is never run;"
            ' write a version such as "3.12", or pass --python'
        ) from None
