"""Runs gpuresolve, uv and pip in turn on the same real torch-stack, and prints times, ratios and peak memory.

    python benchmarks/speed.py SCRATCH [--runs 3] [--tools gpuresolve uv pip] [--only ROW...] [--wheels FOLDER]

It needs about 14 GB under SCRATCH, and the default index unless --wheels is given.
docs/benchmarks.md gives the method.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import tomli
from slow_link import slow_link

TOOLS = ("gpuresolve", "uv", "pip")
STACK = ("torch", "torchvision", "torchaudio")
# A machine for which the newest release is right, so that all three tools choose the same torch.
TARGET = ("--gpu", "H100", "--driver", "595")
PINNED = ("--require-hashes", "--no-deps", "-r", "pins.txt")
BIN = Path(sys.executable).parent

FOLDER, INDEX = "Cold install from a folder", "Cold install from the index"
SLOW = "Cold install over a slow link (a model)"
WARM = "New environment, warm cache"
RESOLVE_COLD, RESOLVE_WARM = "Resolve, cold", "Resolve, warm"
GOALS = {FOLDER: 0.8, INDEX: 0.9, SLOW: 0.5, WARM: 2, RESOLVE_COLD: 3, RESOLVE_WARM: 1}


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    megabytes: float


class Bench:
    def __init__(self, scratch: Path, wheels: Path | None = None) -> None:
        self.scratch, self.last = scratch, ("", "")
        self.source = ["--no-index", "--find-links", str(wheels.absolute())] if wheels else []
        self.costs: dict[str, dict[str, list[Cost]]] = defaultdict(lambda: defaultdict(list))
        # With a named target nothing is launched, also on a machine that has a GPU.
        self.target = TARGET if shutil.which("nvidia-smi") else ()
        ours = ("GPURESOLVE_", "UV_", "PIP_", "CONDA_", "VIRTUAL_ENV", "PYTHON")
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.variables |= dict.fromkeys(("GPURESOLVE_CACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR"), "cache")
        self.variables |= {"GPURESOLVE_NO_VENDOR_INDEXES": "1", "UV_NO_CONFIG": "1", "UV_PYTHON": sys.executable}
        self.variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def run(self, *commands: list) -> Cost:
        """The commands' total time, and the peak of the largest process among them."""
        cpu, peak, began = 0.0, 0, time.perf_counter()
        for command in commands:
            with tempfile.TemporaryFile() as log:
                child = subprocess.Popen(command, cwd=self.scratch, env=self.variables, stdout=log, stderr=log)
                _, child.returncode, used = os.wait4(child.pid, 0)
                if child.returncode:
                    log.seek(0)
                    sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read().decode(errors='replace')}")
            cpu, peak = cpu + used.ru_utime + used.ru_stime, max(peak, used.ru_maxrss)
        return Cost(time.perf_counter() - began, cpu, peak * 1024 / 1e6)

    def measure(self, row: str, tool: str, *commands: list) -> None:
        # One run's unwritten data would otherwise be paid for by the next.
        os.sync()
        self.last = row, tool
        self.costs[row][tool].append(cost := self.run(*commands))
        print(f"{row}, {tool}: {cost.seconds:.2f} s", file=sys.stderr)

    def clear(self, *names: str) -> None:
        for name in names:
            shutil.rmtree(self.scratch / name, ignore_errors=True)

    def median(self, row: str, tool: str, field: str = "seconds") -> float:
        return statistics.median(getattr(cost, field) for cost in self.costs[row][tool])


def installing(tool: str, ours: list[str], theirs: list[str]) -> list[list]:
    """Each tool makes the environment too, and none compiles bytecode."""
    if tool == "gpuresolve":
        return [[BIN / "gpuresolve", "install", "--prefix", "env", *ours]]
    if tool == "uv":
        return [[BIN / "uv", "venv", "env"], [BIN / "uv", "pip", "install", "--python", "env", *theirs]]
    pip = [sys.executable, "-m", "pip", "--python", "env", "install", "--no-compile"]
    return [[sys.executable, "-m", "venv", "--without-pip", "env"], [*pip, *theirs]]


def prepare(bench: Bench, *, needs_bundle: bool) -> None:
    """A lock, the same pins and hashes as a requirements file, and a bundle of the wheels."""
    request = ["torch-stack", *TARGET, *bench.source]
    bench.run([BIN / "gpuresolve", "resolve", *request, "-o", "pylock.toml"])
    if needs_bundle:
        bench.run([BIN / "gpuresolve", "prefetch", *request, "-o", "bundle"])
    packages = tomli.loads((bench.scratch / "pylock.toml").read_text())["packages"]
    pins = (f"{one['name']}=={one['version']} --hash=sha256:{one['wheels'][0]['hashes']['sha256']}" for one in packages)
    (bench.scratch / "pins.txt").write_text("\n".join(pins))


def from_folder(bench: Bench, tool: str) -> None:
    wheels = next((bench.scratch / "bundle").rglob("torch-*.whl")).parent
    theirs = ["--no-index", "--find-links", str(wheels), "--require-hashes", "--no-deps", "-r", "pins.txt"]
    bench.clear("cache", "env")
    bench.measure(FOLDER, tool, *installing(tool, ["--from", "bundle", *bench.target], theirs))


def over_slow_link(bench: Bench, tool: str) -> None:
    """Each tool finds the pinned wheels on the server's one page."""
    with slow_link(next((bench.scratch / "bundle").rglob("torch-*.whl")).parent) as url:
        source = ["--no-index", "--find-links", url]
        bench.clear("cache", "env")
        ours, theirs = [*source, *TARGET, "-r", "pins.txt"], [*source, *PINNED]
        bench.measure(SLOW, tool, *installing(tool, ours, theirs))


def from_index(bench: Bench, tool: str) -> None:
    bench.clear("cache", "env")
    bench.measure(INDEX, tool, *installing(tool, ["--lock", "pylock.toml", *bench.target], [*PINNED, *bench.source]))


def warm(bench: Bench, tool: str) -> None:
    """The cache is filled first, unless this tool has just installed from the index."""
    pinned = [*PINNED, *bench.source]
    if bench.last != (INDEX, tool):
        bench.clear("cache", "env")
        bench.run(*installing(tool, ["--lock", "pylock.toml", *bench.target], pinned))
    for _ in range(1 if tool == "pip" else 3):
        bench.clear("env")
        # With a lock gpuresolve asks the index nothing, so uv is spared that too.
        offline = ["--offline"] if tool == "uv" else []
        bench.measure(WARM, tool, *installing(tool, ["--lock", "pylock.toml", *bench.target], pinned + offline))


def resolving(bench: Bench, tool: str) -> None:
    (bench.scratch / "stack.in").write_text("\n".join(STACK))
    command = {
        "gpuresolve": [BIN / "gpuresolve", "resolve", "torch-stack", *TARGET],
        "uv": [BIN / "uv", "pip", "compile", "stack.in"],
        "pip": [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed", *STACK],
    }[tool]
    bench.clear("cache")
    bench.measure(RESOLVE_COLD, tool, command)
    bench.measure(RESOLVE_WARM, tool, command)


def report_goals(bench: Bench, tools: list[str]) -> None:
    print(f"| Work | {' | '.join(tools)} | Ratio to uv | Goal |\n{'|---' * (len(tools) + 3)}|")
    for row in (row for row in GOALS if row in bench.costs):
        cells = [
            f"{bench.median(row, tool):.2f} s ({bench.median(row, tool, 'cpu'):.2f} CPU), "
            f"{max(cost.megabytes for cost in bench.costs[row][tool]):.0f} MB"
            for tool in tools
        ]
        both = {"gpuresolve", "uv"} <= set(tools)
        ratio = f"{bench.median(row, 'gpuresolve') / bench.median(row, 'uv'):.2f}" if both else ""
        print(f"| {row} | {' | '.join(cells)} | {ratio} | {GOALS[row]} |")


def report_start(bench: Bench, runs: int) -> None:
    print("\n| Start-up | Over a bare interpreter | Peak memory | Goal |\n|---|---|---|---|")
    for word in ("--help", "detect"):
        pairs = [
            (bench.run([BIN / "gpuresolve", word]), bench.run([sys.executable, "-c", ""])) for _ in range(7 * runs)
        ]
        extra = statistics.median(ours.seconds - bare.seconds for ours, bare in pairs)
        print(f"| `{word}` | {extra:.3f} s | {max(ours.megabytes for ours, _ in pairs):.0f} MB | 0.15 s |")


def write_tree(folder: Path, count: int) -> None:
    """Packages p0, p1 and so on, of twenty modules each. Each requires the two below it in a binary tree."""
    folder.mkdir(exist_ok=True)
    for number in range(count):
        needs = "".join(f"Requires-Dist: p{child}\n" for child in (2 * number + 1, 2 * number + 2) if child < count)
        info = f"p{number}-1.0.dist-info"
        files = {f"p{number}/m{module}.py": "x = 1\n" * 500 for module in range(20)}
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.2\nName: p{number}\nVersion: 1.0\n{needs}"
        files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{info}/RECORD"))
        with zipfile.ZipFile(folder / f"p{number}-1.0-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)


def report_scale(bench: Bench, tools: list[str], runs: int) -> None:
    for count in (100, 1000):
        write_tree(bench.scratch / f"tree{count}", count)
        request = ["--no-index", "--find-links", f"tree{count}", "p0"]
        for tool in tools * runs:
            bench.clear("cache", "env")
            bench.measure(str(count), tool, *installing(tool, ["--cpu", *request], request))
    print("\n| Resolve and install | 100 packages | 1,000 packages | Growth | Peak memory |\n|---|---|---|---|---|")
    for tool in tools:
        few, many, peak = bench.median("100", tool), bench.median("1000", tool), bench.median("1000", tool, "megabytes")
        print(f"| {tool} | {few:.2f} s | {many:.2f} s | {many / few:.1f} | {peak:.0f} MB |")


def main() -> None:
    works = {"folder": from_folder, "slow": over_slow_link, "index": from_index, "warm": warm, "resolve": resolving}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path, help="a folder in which to make a temporary one")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--only", nargs="+", choices=(parts := [*works, "start", "scale"]), default=parts)
    parser.add_argument("--wheels", type=Path, help="a folder of the stack's wheels, to stand in for the index")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        bench = Bench(Path(scratch).absolute(), options.wheels)
        # An installed copy has its bytecode, and a checkout should be timed with it too.
        bench.run([sys.executable, "-m", "compileall", "-q", Path(__file__).absolute().parents[1] / "gpuresolve"])
        if {"folder", "slow", "index", "warm"} & set(options.only):
            prepare(bench, needs_bundle=bool({"folder", "slow"} & set(options.only)))
        for tool in options.tools * options.runs:
            for name in (name for name in works if name in options.only):
                works[name](bench, tool)
        report_goals(bench, options.tools)
        if "start" in options.only:
            report_start(bench, options.runs)
        if "scale" in options.only:
            report_scale(bench, options.tools, options.runs)


if __name__ == "__main__":
    main()
