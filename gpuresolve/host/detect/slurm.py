"""Detects a node of a Slurm partition. `srun` gathers its raw facts, which are interpreted on this machine."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from gpuresolve.host.detect import probe
from gpuresolve.host.detect.host_facts import HostFacts, source_of
from gpuresolve.host.detect.machine import HostDetector, interpret, with_local
from gpuresolve.host.detect.vendors import probe_request
from gpuresolve.host.interpreter import python_fields
from gpuresolve.host.saved_targets import read_saved
from gpuresolve.model.detection import Detection, Fact
from gpuresolve.model.target import LocalLibrary
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput, Fault
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.schema import decode

# The login node's first python3 may be missing on the node. Red Hat 8 always has the last of these.
_START_PYTHON = """
check='import ctypes, sys; sys.exit(sys.version_info < (3, 6))'
for python in python3 /usr/bin/python3 /usr/libexec/platform-python; do
  "$python" -I -c "$check" </dev/null 2>/dev/null && exec "$python" -I -
done
echo 'the node has no Python 3.6 or newer' >&2; exit 127
"""
# Inside a job, these would make srun start a step on that job's nodes, whatever partition is named.
_OF_THIS_JOB = re.compile(r"SLURM_(JOB|STEP|NODELIST|NNODES|NPROCS|NTASKS|TASKS|CPU|MEM|GPUS|TRES)|.*_VISIBLE_DEVICES$")


@dataclass(frozen=True)
class _NodeReport:
    node: str
    host_facts: HostFacts
    finder: str
    sizes: dict[str, int]


def detect_partition(partition: str, detector: HostDetector) -> Detection:
    """Describe one node of a partition. Its Python is taken from this machine; the node's only runs the probe."""
    if not re.fullmatch(r"\w[\w.+@-]*", partition):
        raise BadInput(f"{partition!r:.80} is not the name of one Slurm partition")
    if not shutil.which("srun"):
        raise BadInput("--slurm needs srun, which is not on PATH; run this on a login node")
    python, here = python_fields(detector.settings.python), detector.local_libraries()
    finder = (
        [] if detector.settings.local == "never" else [sys.executable, "-m", "gpuresolve", "detect", "--json", "-q"]
    )
    files = [file for library in here for file in (library.path, *library.files)]
    call = f"report({probe_request()!a}, {source_of('ask_driver')!a}, {finder!a}, {files!a})"
    report = _run(partition, f"{source_of('probe')}\n{call}\n", detector.reporter)
    # The job was shown one GPU, and later jobs may be given any of the node's.
    variables = {name: value for name, value in report.host_facts.variables.items() if not re.search("DEVICE", name)}
    detection = interpret(replace(report.host_facts, variables=variables), python, detector.rules)
    local = _local_of(report, here, detector.reporter) if finder else ()
    facts = (Fact("node", report.node, f"srun in partition {partition}"), *detection.facts)
    return with_local(replace(detection, facts=facts), local, detector.rules)


def _run(partition: str, program: str, reporter: Reporter) -> _NodeReport:
    options = [f"--partition={partition}", "--nodes=1", "--ntasks=1", "--time=5", "--job-name=gpuresolve"]
    command = ["srun", *options, *_gpu_options(partition, reporter), "/bin/sh", "-c", _START_PYTHON]
    reporter.note(f"waiting for a node of {partition}")
    variables = {name: value for name, value in os.environ.items() if not _OF_THIS_JOB.match(name)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, errors="replace") as srun:
        try:
            output, errors = srun.communicate(program)
        finally:
            # After Ctrl-C this lets srun withdraw the job, which SIGKILL would leave in the queue.
            srun.terminate()
    for line in output.splitlines():
        if probe.MARK in line and line.endswith("}"):
            return decode(_NodeReport, json.loads(line.partition(probe.MARK)[2]), f"the probe on {partition}")
    cause = "; ".join(line.strip() for line in errors.strip().splitlines()[-3:]) or f"exit code {srun.returncode}"
    kind = BadInput if re.search(r"(?i)invalid|no Python|not available|denied|policy", cause) else Fault
    raise kind(f"could not probe partition {partition}: {cause:.500}")


def _gpu_options(partition: str, reporter: Reporter) -> list[str]:
    """Ask for a GPU where the partition has any: many sites hide the GPUs from a job that asked for none."""
    listing = probe.output_of(["sinfo", "--noheader", f"--partition={partition}", "--format=%G"], 30)
    kinds = sorted(set(re.findall(r"\bgpu:([^:,(\s]+):\d", listing)))
    if len(kinds) > 1:
        reporter.warn(
            f"{partition} has several kinds of GPU ({', '.join(kinds)}), and only one node is looked at; "
            f"choose with SLURM_GRES=gpu:{kinds[0]}:1 and save a target for each"
        )
    return ["--gres=gpu:1"] if re.search(r"\bgpu:", listing) and "SLURM_GRES" not in os.environ else []


def _local_of(report: _NodeReport, here: tuple[LocalLibrary, ...], reporter: Reporter) -> tuple[LocalLibrary, ...]:
    """The node's local libraries. If gpuresolve cannot run there, those of this machine that the node sees too."""
    if match := re.search(r"(?ms)^\{$.*^\}$", report.finder):
        return read_saved(match[0], Path(report.node)).local or ()
    reporter.note(
        f"gpuresolve does not run on {report.node}, so its local installs are only those that it shares with this node"
    )
    return tuple(library for library in here if _is_shared(library, report))


def _is_shared(library: LocalLibrary, report: _NodeReport) -> bool:
    files = library.path, *library.files
    return all(os.path.exists(file) and report.sizes.get(file) == os.path.getsize(file) for file in files)
