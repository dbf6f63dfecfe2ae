"""A Python from conda-forge, for a virtual environment on a machine that lacks the one asked for."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import platformdirs
from packaging.version import Version

from gpuresolve.host.environment import TEMP_PREFIX, Environment
from gpuresolve.installer.conda.install import check_host
from gpuresolve.installer.locking import locked
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.target import Target
from gpuresolve.util.errors import Cause, Refusal, Unreachable
from gpuresolve.util.files import can_write
from gpuresolve.util.reporter import Reporter


def provide_python(
    version: str, host: Target, prefix: Path | None, install: Callable[[Request, Environment], None], reporter: Reporter
) -> Path:
    """Install Python `3.12`, `3.12.4` or `3.13t`. Environments link to it, so it is kept outside the cache.

    Where the home folder is read-only, it goes inside `prefix`, the environment that it is for.
    """
    check_host()
    number = version.removesuffix("t")
    target = replace(host, python=Version(number), free_threaded=number != version)
    environment = Environment(platformdirs.user_data_path("gpuresolve") / "python" / f"{version}-{host.platform}")
    if prefix and environment.python is None and not can_write(environment.prefix):
        environment = Environment(prefix / f"{TEMP_PREFIX}python-{version}")
    with locked(environment, reporter):
        if environment.python is None or environment.is_interrupted:
            reporter.note(f"this machine has no Python {version}; installing one in {environment.prefix}")
            try:
                install(Request((), (target,), inputs=Inputs(("python",))), environment)
            except (Refusal, Unreachable) as error:
                message = f"this machine has no Python {version}, and none could be had from conda"
                raise type(error)(message, [Cause("no-python", str(error)), *error.reasons]) from error
    assert environment.python
    return environment.python
