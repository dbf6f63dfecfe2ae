"""`gpuresolve pack`."""

import shlex
from pathlib import Path
from typing import Any

import click

from gpuresolve.cli import options
from gpuresolve.cli.output import print_json, say
from gpuresolve.util.reporter import size


@click.command("pack")
@click.option("-o", "--output", required=True, type=options.FILE, help="A .sqsh, .tar, .tar.gz or .tar.zst file.")
@click.option("--at", type=click.Path(path_type=Path), metavar="DIR", help="Where it will be used, if that is known.")
@options.prefix_option
@options.json_option
@options.common_options
def command(output: Path, at: Path | None, as_json: bool, **flags: Any) -> None:
    """Write an environment as one file, which works where it is mounted or unpacked.

    \b
      gpuresolve pack -o env.sqsh
      gpuresolve pack --prefix env -o env.tar.gz --at /opt/env
    """
    from gpuresolve.commands.pack.packing import pack

    packed = pack(output, options.session_of(flags), at=at)
    if as_json:
        print_json(packed.to_json())
        return
    file, folder = shlex.quote(str(output)), str(at or "DIR")
    opening = f"squashfuse {file} {folder}" if packed.format == "squashfs" else f"tar -xf {file} -C {folder}"
    say(f"Wrote {output} ({size(packed.size)}). To use it:")
    say(f"  mkdir -p {folder} && {opening} && . {folder}/bin/activate")
