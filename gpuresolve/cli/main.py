"""The entry point: finds the command, and turns every failure into a message and an exit code."""

import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

import click

from gpuresolve import __version__
from gpuresolve.util.errors import BadInput, Fault, GpuresolveError
from gpuresolve.util.limits import refusing_long_numbers

# Each lives in the module of its name, as `command`, and is imported only when it runs.
COMMANDS = {
    "install": "Install packages whose builds run on the target's GPUs.",
    "resolve": "Print the plan, and write a lock.",
    "lock": "Lock the project in this folder for all its machines.",
    "sync": "Make the environment exactly the project's lock.",
    "uninstall": "Remove packages, and what only they needed.",
    "list": "List what is installed, and whether it fits.",
    "explain": "Say why a build was chosen and newer ones were not.",
    "detect": "Report this machine's driver, GPUs and libraries.",
    "doctor": "Find why an environment will not work.",
    "prefetch": "Gather everything that an offline install needs.",
    "container": "Write a container build context.",
    "pack": "Write an environment as one squashfs or tar file.",
    "standalone": "Write gpuresolve as one file that needs no Python.",
    "run": "Run a command in the environment.",
    "env": "Print the environment's variables for a shell.",
    "scan": "List the GPU code in libraries and packages.",
    "index": "Inspect, build and check the variant index.",
    "cache": "Inspect and prune the cache.",
    "config": "Show the settings, their origins, and the known targets.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"gpuresolve.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="%(prog)s %(version)s")
def gpuresolve() -> None:
    """A conda and pip resolver and installer that knows GPUs.

    \b
      gpuresolve install torch-stack
      gpuresolve resolve torch-stack --gpu V100 --driver 535 -o pylock.toml
    """
    from gpuresolve.cli.output import forget_warnings

    forget_warnings()


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        with refusing_long_numbers():
            return int(gpuresolve.main(arguments, prog_name="gpuresolve", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "gpuresolve"
        return _fail(BadInput(f"{error.format_message()} (see {path} --help)"), arguments)
    except (click.Abort, KeyboardInterrupt):
        _fail(GpuresolveError("interrupted"), arguments)
        return 130
    except GpuresolveError as error:
        return _fail(error, arguments)
    except OSError as error:
        where = f"cannot use {error.filename}: " if error.filename else ""
        return _fail(Fault(f"{where}{error.strerror or error}"), arguments)


def _fail(error: GpuresolveError, arguments: list[str]) -> int:
    from gpuresolve.cli.output import print_error

    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    print_error(error, as_json="--json" in own)
    return error.exit_code


def main() -> NoReturn:
    # A scheduler ends a job with SIGTERM; treating it like Ctrl-C lets an install roll back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Most objects live until the process ends, so frequent garbage collection would only cost time.
    gc.set_threshold(1_000_000)
    code = run(sys.argv[1:])
    if code == 130:
        # Threads that wait on a stalled server would otherwise hold the exit up.
        sys.stdout.flush()
        os._exit(code)
    gc.freeze()
    sys.exit(code)
