"""A Python from conda-forge, for a virtual environment on a machine that lacks the one asked for."""

from dataclasses import replace
from pathlib import Path

import platformdirs
from packaging.version import Version

from gpuresolve.fetch.conda.connection import session_for_packages
from gpuresolve.fetch.session import Session
from gpuresolve.host.environment import OWN, Environment
from gpuresolve.host.targets import host_target
from gpuresolve.installer.conda.install import check_host, installing
from gpuresolve.installer.conda.tools import solve_tools
from gpuresolve.installer.locking import locked
from gpuresolve.model.request import Inputs, Request
from gpuresolve.util.errors import Cause, Refusal, Unreachable
from gpuresolve.util.files import can_write


def provide_python(version: str, session: Session, prefix: Path | None = None) -> Path:
    """Install Python `3.12`, `3.12.4` or `3.13t`. Environments link to it for life, so it is not in the cache.

    Where the home folder is read-only, it goes inside `prefix`, the environment that it is for.
    """
    check_host()
    host = host_target(session)
    number = version.removesuffix("t")
    target = replace(host, python=Version(number), free_threaded=number != version)
    environment = Environment(platformdirs.user_data_path("gpuresolve") / "python" / f"{version}-{host.platform}")
    if prefix and environment.python is None and not can_write(environment.prefix):
        environment = Environment(prefix / f"{OWN}python-{version}")
    session = session.amended(python=version, exclude_newer=None, upgrade=False, local="never")
    with locked(environment, session.reporter):
        if environment.python is None or environment.is_interrupted:
            session.reporter.note(f"this machine has no Python {version}; installing one in {environment.prefix}")
            try:
                plan = solve_tools(Request((), (target,), inputs=Inputs(("python",))), session)
                with installing(plan, environment, session_for_packages(session, plan).store, session.rules):
                    pass
            except (Refusal, Unreachable) as error:
                message = f"this machine has no Python {version}, and none could be had from conda"
                raise type(error)(message, [Cause("no-python", str(error)), *error.reasons]) from error
    assert environment.python
    return environment.python
