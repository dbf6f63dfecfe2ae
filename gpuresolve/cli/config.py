"""`gpuresolve config`."""

import json
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say


@click.command("config")
@options.json_option
@options.common_options
def command(as_json: bool, **flags: Any) -> None:
    """Show each effective setting and where it came from, and the targets that have names."""
    from gpuresolve.commands.config import DEFAULT, configuration

    current = configuration(options.session_of(flags))
    if as_json:
        print_json(current.to_json())
        return
    say("Settings:")
    for setting in sorted(current.settings, key=lambda setting: setting.origins == (DEFAULT,)):
        value = "unset" if setting.value in (None, [], {}) else json.dumps(setting.value, ensure_ascii=False)
        say(f"  {f'{setting.name} = {value}':<48}  # {', '.join(setting.origins)}")
    say("\nTargets:" if current.targets else "\nNo target has a name; `gpuresolve detect --save NAME` gives one.")
    for target in current.targets:
        say(f"  {f'{target.name} = {target.target}':<48}  # {target.origin}")
        if target.problem:
            say(f"    cannot be used: {target.problem}")
    say("\nFiles, from the lowest priority to the highest:")
    for file in current.files:
        say(f"  {file}{'' if file.is_file() else ' (absent)'}")
