"""Times the wheel solver against uv's: hard solves, growth with the size of the problem, and real projects' files.
It also times a refusal, with its ways out, against the solve that succeeds.

    python benchmarks/solver.py PROJECTS [--cache DIR] [--only hard growth projects refusals]

PROJECTS holds a folder for each project, with its requirements or environment file. It needs the default index.
Filling the cache takes far longer than measuring, so keep one with --cache. docs/benchmarks.md gives the method.
"""

import argparse
import functools
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

BIN = Path(sys.executable).parent
TOOLS = ("gpuresolve", "uv")
HARD_REQUESTS = ("onnxruntime-gpu chromadb", "tensorflow torch jax vllm", "boto3 awscli urllib3<1.25.4")
#: Projects that count as hard solves, by the end of their folders' names.
HARD_PROJECTS = ("open-swe", "speaches")
OTHER_HOST = re.compile(r"git\+|\bgit *=|^ *-(f|i|-find-links|-(extra-)?index-url)|tool\.uv\.index|@ *http", re.M)
CHANNELS = re.compile(r"^channels:\n(?:\s*- .*\n)+", re.M)
#: A project is refused for the first of these that it cannot run on, and compared with the first that it can.
REFUSING_GPUS, OTHER_GPUS = ("5090", "V100"), ("H100", "V100", "5090")


@dataclass(frozen=True)
class Case:
    title: str
    requirements: Path
    #: None for an environment file, which names its own.
    python: str | None = "3.12"
    options: tuple[str, ...] = ()
    gpu: str = "H100"


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu: float
    megabytes: float
    #: None if it refused, failed or ran out of time.
    pins: dict[str, Version] | None
    #: A refusal's ways out, as `--json` gives them.
    ways_out: Sequence[dict[str, str]] = ()


@dataclass(frozen=True)
class Bench:
    cache: Path
    limit: float

    def run(self, tool: str, case: Case) -> Run:
        if tool == "uv":
            command = ["pip", "compile", "--no-header", "--no-annotate", "--python-platform", "x86_64-manylinux_2_35"]
            command += ["--python", sys.executable, "--python-version", case.python]
        else:
            command = ["resolve", "--json", "--no-vendor-indexes", "--gpu", case.gpu, "--glibc", "2.35"]
            command += ["--driver", "580" if case.gpu == "V100" else "595"]
            command += ["--python", case.python, "-r"] if case.python else ["-r"]
        return self.timed(tool, [*command, case.requirements.name, *case.options], case.requirements.parent)

    def timed(self, tool: str, arguments: Sequence[str], folder: Path) -> Run:
        command = [str(BIN / tool), *arguments, "--cache-dir", str(self.cache / tool)]
        settings = ("GPURESOLVE_", "UV_", "PIP_", "CONDA_", "VIRTUAL_ENV", "PYTHON")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
        variables["PIP_CONFIG_FILE"] = os.devnull
        began = time.perf_counter()
        with tempfile.TemporaryFile("w+") as output:
            child = subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=subprocess.DEVNULL)
            timer = threading.Timer(self.limit, child.kill)
            timer.start()
            _, status, used = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            seconds = time.perf_counter() - began
            timer.cancel()
            output.seek(0)
            text = output.read()
        pins = None if child.returncode else read_pins(tool, text)
        ways_out = json.loads(text)["ways_out"] if tool == "gpuresolve" and child.returncode == 1 and text else ()
        return Run(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6, pins, ways_out)

    def warm(self, cases: Sequence[Case], runs: int) -> Iterator[tuple[Case, Run, Run]]:
        """Fill the caches, several cases at a time. Then yield each tool's best run, measured alone."""

        def fill(case: Case) -> tuple[Run, Run]:
            return self.run("gpuresolve", case), self.run("uv", case)

        with ThreadPoolExecutor(6) as pool:
            first_runs = list(pool.map(fill, cases))
        for case, first in zip(cases, first_runs, strict=True):
            ours, uv = (
                min((self.run(tool, case) for _ in range(runs)), key=lambda run: run.cpu) if run.pins else run
                for tool, run in zip(TOOLS, first, strict=True)
            )
            yield case, ours, uv


def read_pins(tool: str, output: str) -> dict[str, Version]:
    if tool == "uv":
        pairs = re.findall(r"^([\w.-]+)==(\S+)", output, re.M)
    else:
        wheels = (package for package in json.loads(output)["packages"] if package["source"] != "conda")
        pairs = [(package["name"], package["version"]) for package in wheels]
    return {canonicalize_name(name): Version(version) for name, version in pairs}


def agreement(ours: Run, uv: Run) -> str:
    if not (ours.pins and uv.pins):
        return "no plan from " + " or ".join(tool for tool, run in zip(TOOLS, (ours, uv), strict=True) if not run.pins)
    shared = ours.pins.keys() & uv.pins.keys()
    return f"{sum(ours.pins[name] == uv.pins[name] for name in shared)} of {len(shared)}"


def project_cases(projects: Path) -> Iterator[Case]:
    """Files that name another host are left out. A requirements file is usually older, so it gets an older Python.

    Nothing is built, since that would time the build back ends.
    """
    for name, python in (("pyproject.toml", "3.12"), ("requirements.txt", "3.10")):
        for path in sorted([*projects.glob(f"*/{name}"), *projects.glob(f"*/*/{name}")]):
            if not OTHER_HOST.search(path.read_text(errors="replace")):
                yield Case(path.parent.name, path, python, ("--only-binary", ":all:"))


def report_hard(bench: Bench, projects: Iterable[Case], scratch: Path) -> None:
    cases = [Case(f"`{request}`", scratch / f"hard{number}.txt") for number, request in enumerate(HARD_REQUESTS)]
    for case, request in zip(cases, HARD_REQUESTS, strict=True):
        case.requirements.write_text(request.replace(" ", "\n"))
    print("\n| Hard solve, warm | gpuresolve | uv | Ratio | In time | Same versions |\n" + "|---" * 6 + "|")
    for case, ours, uv in bench.warm([*cases, *(replace(project, options=()) for project in projects)], runs=1):
        is_met = ours.pins and ours.seconds <= max(15, 3 * uv.seconds if uv.pins else 0)
        times = f"{ours.seconds:.1f} s | {uv.seconds:.1f} s | {ours.seconds / uv.seconds:.1f}"
        print(f"| {case.title} | {times} | {'yes' if is_met else 'no'} | {agreement(ours, uv)} |", flush=True)


def report_projects(bench: Bench, cases: Sequence[Case]) -> None:
    print("\n| Project, warm: processor time | gpuresolve | uv | Ratio | Same versions |\n" + "|---" * 5 + "|")
    ratios = []
    for case, ours, uv in bench.warm(cases, runs=2):
        times = "| |"
        if ours.pins and uv.pins:
            ratios.append(ours.cpu / uv.cpu)
            times = f"{ours.cpu:.2f} s | {uv.cpu:.2f} s | {ratios[-1]:.2f}"
        print(f"| {case.title} | {times} | {agreement(ours, uv)} |", flush=True)
    if ratios:
        print(f"| Median of {len(ratios)} | | | {statistics.median(ratios):.2f} | |")


def refusal_cases(projects: Path, scratch: Path) -> Iterator[Case]:
    """Copies of the projects without the lines that name another host or a folder, and with conda-forge alone."""
    for pattern, python in (("pyproject.toml", "3.12"), ("*.txt", "3.10"), ("*.y*ml", None)):
        for path in sorted([*projects.glob(f"*/{pattern}"), *projects.glob(f"*/*/{pattern}")]):
            text = path.read_text(errors="replace")
            if path.suffix == ".toml" and OTHER_HOST.search(text):
                continue
            lines = (line for line in text.splitlines(True) if not (OTHER_HOST.search(line) or "-e ." in line))
            text = "".join(lines)
            if python is None:
                text = re.sub(r"[\w-]+::", "", CHANNELS.sub("channels: [conda-forge]\n", text))
            copy = shutil.copytree(path.parent, scratch / path.parent.name, dirs_exist_ok=True) / path.name
            copy.write_text(text)
            yield Case(path.parent.name, copy, python, ("--only-binary", ":all:"))


def refused_and_solved(bench: Bench, case: Case) -> tuple[Case, str, Callable[[], Run]] | None:
    """The case for a GPU that refuses it, and the title and the run of a solve that succeeds. It fills the cache."""
    run_on = functools.cache(lambda gpu: bench.run("gpuresolve", replace(case, gpu=gpu)))
    refusing = next((gpu for gpu in REFUSING_GPUS if run_on(gpu).ways_out), None)
    if refusing is None:
        return None
    refused = replace(case, gpu=refusing)
    if solving := next((gpu for gpu in OTHER_GPUS if run_on(gpu).pins is not None), None):
        return refused, solving, functools.partial(bench.run, "gpuresolve", replace(case, gpu=solving))
    way_out = run_on(refusing).ways_out[0]
    arguments = [*shlex.split(way_out["command"])[1:], "--json"]
    follow = functools.partial(bench.timed, "gpuresolve", arguments, case.requirements.parent)
    # The command alone does not solve if the file has to be edited first.
    return None if follow().pins is None else (refused, way_out["summary"], follow)


def report_refusals(bench: Bench, cases: Iterable[Case]) -> None:
    titles = "GPU | Ways out | Solves with | Processor: refusal | Solve | Ratio | Elapsed: refusal | Solve | Ratio"
    print(f"\n| Refusal, warm | {titles} |\n" + "|---" * 10 + "|")
    cpu_ratios, elapsed_ratios = [], []
    for case, solves_with, solve in filter(None, (refused_and_solved(bench, case) for case in cases)):
        rounds = [(bench.run("gpuresolve", case), solve()) for _ in range(2)]
        refusal, plan = (min(runs, key=lambda run: run.cpu) for runs in zip(*rounds, strict=True))
        cpu_ratios.append(refusal.cpu / plan.cpu)
        elapsed_ratios.append(refusal.seconds / plan.seconds)
        cpu = f"{refusal.cpu:.2f} s | {plan.cpu:.2f} s | {cpu_ratios[-1]:.1f}"
        elapsed = f"{refusal.seconds:.2f} s | {plan.seconds:.2f} s | {elapsed_ratios[-1]:.1f}"
        outcome = f"{case.gpu} | {len(refusal.ways_out)} | {solves_with}"
        print(f"| {case.title} | {outcome} | {cpu} | {elapsed} |", flush=True)
    if cpu_ratios:
        cpu_median, elapsed_median = map(statistics.median, (cpu_ratios, elapsed_ratios))
        print(f"| Median of {len(cpu_ratios)} | | | | | | {cpu_median:.1f} | | | {elapsed_median:.1f} |")


def write_wheel(folder: Path, name: str, version: int, requires: Iterable[str] = ()) -> None:
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")


def write_versions(folder: Path, count: int) -> str:
    """Each release of `app` pins its own `core`, and only the oldest `core` takes the `base` that is asked for."""
    for version in range(1, count + 1):
        write_wheel(folder, "app", version, [f"core=={version}"])
        write_wheel(folder, "core", version, ["base>=2" if version > 1 else "base"])
    for version in (1, 2):
        write_wheel(folder, "base", version)
    return "app\nbase<2\n"


def write_packages(folder: Path, count: int) -> str:
    """Each package requires the two below it in a binary tree, and one package that they all share."""
    write_wheel(folder, "shared", 1)
    for number in range(count):
        children = [f"p{child}>=1" for child in (2 * number + 1, 2 * number + 2) if child < count]
        write_wheel(folder, f"p{number}", 1, [*children, "shared>=1"])
    return "p0\n"


def report_growth(scratch: Path, limit: float) -> None:
    bench = Bench(scratch / "growth-cache", limit)
    print("\n| Growth: processor time | Tool | Few | Many | Growth | Peak memory |\n" + "|---" * 6 + "|")
    for noun, write, few in (("versions", write_versions, 100), ("packages", write_packages, 300)):
        cases = []
        for count in (few, 10 * few):
            (folder := scratch / f"{noun}{count}").mkdir()
            (folder / "requirements.txt").write_text(write(folder, count))
            cases.append(Case(noun, folder / "requirements.txt", options=("--no-index", "--find-links", ".")))
        (_, *smaller), (_, *larger) = bench.warm(cases, runs=2)
        for tool, small, large in zip(TOOLS, smaller, larger, strict=True):
            figures = f"{small.cpu:.2f} s | {large.cpu:.2f} s | {large.cpu / small.cpu:.1f} | {large.megabytes:.0f} MB"
            figures = figures if small.pins and large.pins else "no plan | | |"
            print(f"| {few} and {10 * few:,} {noun} | {tool} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("projects", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder that keeps both tools' caches between runs")
    parser.add_argument("--limit", type=float, default=45, help="seconds after which a run is stopped")
    parts = ["growth", "hard", "projects", "refusals"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    # An installed copy has its bytecode, and a checkout should be timed with it too.
    package = Path(__file__).absolute().parents[1] / "gpuresolve"
    subprocess.run([sys.executable, "-m", "compileall", "-q", package], check=True)
    cases = list(project_cases(options.projects.absolute()))
    hard = [case for case in cases if case.title.endswith(HARD_PROJECTS)]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.cache or Path(scratch)).absolute(), options.limit)
        if "growth" in options.only:
            report_growth(Path(scratch), options.limit)
        if "hard" in options.only:
            report_hard(bench, hard, Path(scratch))
        if "projects" in options.only:
            report_projects(bench, [case for case in cases if case not in hard])
        if "refusals" in options.only:
            report_refusals(bench, refusal_cases(options.projects.absolute(), Path(scratch)))


if __name__ == "__main__":
    main()
