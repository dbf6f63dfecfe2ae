"""`gpuresolve run`."""

import os
import signal
from typing import Any

import click

from gpuresolve.cli.options import common_options, prefix_option, session_of, target_options
from gpuresolve.util.errors import BadInput


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, required=True, metavar="-- COMMAND [ARG]...")
@prefix_option
@target_options
@common_options
def command(arguments: tuple[str, ...], **flags: Any) -> int:
    """Run a command under the variables that `env` prints. Its exit code is the command's.

    \b
      gpuresolve run -- python train.py
      gpuresolve run --gpu V100 -- cmake -S . -B build
    """
    from gpuresolve.commands.env import variables_here
    from gpuresolve.host.local.chosen_compiler import may_compile

    environ = os.environ | variables_here(session_of(flags), compiles=may_compile(arguments))
    if os.name == "nt":
        from gpuresolve.cli.windows_run import run_child

        return run_child(arguments, environ)
    # Nothing is cleaned up after an exec, and the cache may be a temporary one.
    click.get_current_context().close()
    # Python ignores these signals, and the command must not inherit that.
    for name in {"SIGPIPE", "SIGXFSZ"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.SIG_DFL)
    try:
        os.execvpe(arguments[0], arguments, environ)
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot run {arguments[0]!r}: {getattr(error, 'strerror', error)}") from error
