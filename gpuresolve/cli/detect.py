"""`gpuresolve detect`."""

from pathlib import Path
from typing import Any

import click

from gpuresolve.cli.options import FOLDER, common_options, json_option, session_of
from gpuresolve.cli.output import print_json, print_table, say
from gpuresolve.compat.mpi import gpu_awareness
from gpuresolve.host.saved_targets import check_name, save
from gpuresolve.model.detection import Detection, Gpu
from gpuresolve.model.target import LocalLibrary
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.mpi import MPIS, UNKNOWN_VERSION
from gpuresolve.util.errors import BadInput


@click.command("detect")
@json_option
@click.option("--save", "name", metavar="NAME", help="Keep the result for --target NAME.")
@click.option("--root", type=FOLDER, help="Read sys/, proc/ and etc/ under this folder, and ask no driver.")
@click.option("--slurm", metavar="PARTITION", help="Look at a node of this partition, through srun.")
@click.option("--python", metavar="VERSION|PATH", help="The Python to record. Default: the one that runs this.")
@common_options
def command(as_json: bool, name: str | None, root: Path | None, slurm: str | None, **flags: Any) -> None:
    """Report this machine's tag, GPUs and local installs, and how each fact was found."""
    if root and slurm is not None:
        raise BadInput("--root and --slurm each name the machine to look at; give one")
    if name is not None:
        check_name(name)
    session = session_of(flags)
    if slurm is not None:
        from gpuresolve.host.detect.slurm import detect_partition

        detection = detect_partition(slurm, session.detector)
    else:
        detection = session.detector.detect(root, coverage=as_json or bool(name))
    if name:
        session.reporter.note(f"saved as {save(name, detection)}; use it with --target {name}")
        if name in session.settings.targets:
            session.reporter.warn(f"the configuration has a target called {name} too, and --target takes that one")
    if as_json:
        print_json(detection.to_json())
    else:
        _print(detection, session.rules)


def _print(detection: Detection, rules: Rules) -> None:
    say(str(detection.target))
    _section("Platform", [(fact.name, fact.value or '""', f"({fact.found_via})") for fact in detection.facts])
    _section("GPUs", [_gpu_row(gpu) for gpu in detection.gpus])
    if not detection.gpus and not detection.problems:
        say("\nNo GPU was found.")
    _section("Local installs", [_library_row(library, rules) for library in detection.target.local])
    for problem in detection.problems:
        say(f"\n{problem.severity}: {problem.message} [{problem.code}]")
        say(f"  {problem.fix}")


def _library_row(library: LocalLibrary, rules: Rules) -> tuple[str, ...]:
    version = "unknown" if library.version == UNKNOWN_VERSION else library.version
    remark = gpu_awareness(library) if library.name in rules[MPIS] else ""
    return library.name, version, library.path, f"({library.found_via})", remark


def _gpu_row(gpu: Gpu) -> tuple[str, ...]:
    remark = f"left out: {gpu.left_out}" if gpu.left_out else "integrated" if gpu.integrated else ""
    return str(gpu.index), gpu.name, gpu.arch or "unknown", f"({gpu.found_via})", remark


def _section(title: str, rows: list[tuple[str, ...]]) -> None:
    if rows:
        say(f"\n{title}")
        print_table(rows, indent="  ")
