"""`gpuresolve env`."""

import os
import sys
from typing import Any

import click
from click.core import ParameterSource

from gpuresolve.cli.options import common_options, json_option, prefix_option, session_of, target_options
from gpuresolve.cli.output import print_json, say
from gpuresolve.commands.flags import warn_of_unused
from gpuresolve.host.local.modulefiles import FORMATS, modulefile
from gpuresolve.host.local.shells import SHELLS, script


@click.command("env")
@click.option(
    "--shell",
    type=click.Choice(list(SHELLS)),
    default="powershell" if os.name == "nt" else "sh",
    help="Whose syntax to use. Default: sh; on Windows, powershell.",
)
@click.option(
    "--format",
    type=click.Choice(["shell", *FORMATS]),
    default="shell",
    help="modulefile is Tcl; lua is for Lmod alone.",
)
@prefix_option
@target_options
@json_option
@common_options
def command(shell: str, format: str, as_json: bool, **flags: Any) -> None:
    """Print the variables that let compilers and programs use the environment and this machine's libraries.

    \b
      eval "$(gpuresolve env)"
      gpuresolve env --shell fish | source
      eval "`gpuresolve env --shell csh`"
      gpuresolve env --shell powershell | Out-String | Invoke-Expression
      gpuresolve env --format modulefile > modulefiles/torch/2.10
    """
    from gpuresolve.commands.env import variables_here

    session, context = session_of(flags), click.get_current_context()
    if (as_json or format in FORMATS) and context.get_parameter_source("shell") == ParameterSource.COMMANDLINE:
        warn_of_unused(["shell"], f"the output is {'JSON' if as_json else 'a modulefile'}", session)
    variables = variables_here(session, for_module=format in FORMATS)
    if as_json:
        print_json({"ok": True, "variables": variables})
        return
    text = modulefile(variables, format) if format in FORMATS else script(variables, shell)
    if sys.stdout.isatty():
        for line in text.splitlines():
            say(line)
    else:
        # This bypasses the escaping for terminals, because the shell must get every path unchanged.
        click.echo(os.fsencode(text), nl=False)
