"""Times `gpuresolve doctor --under` on hard-linked copies of real GPU environments.

    python benchmarks/audit.py ENV... [--copies 200] [--scratch DIR]

The copies are shared evenly among the environments, and must be on their file system. The peer is one `import torch`
for each copy, of which one is timed. The exit code is 1 if an audit takes over a minute for each 200.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BOUND = 60 / 200
AUDIT = [sys.executable, "-m", "gpuresolve", "doctor", "-q", "--json", "--target", "driver+580-sm+120"]


def measure(command: list[str]) -> tuple[float, float, bytes]:
    """Seconds on the clock, seconds of processor time with those of all workers, and the output."""
    before, start = os.times(), time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE).stdout
    clock, after = time.perf_counter() - start, os.times()
    return clock, after.children_user + after.children_system - before.children_user - before.children_system, output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("environments", nargs="+", type=Path, help="the first must hold torch")
    parser.add_argument("--copies", type=int, default=200)
    parser.add_argument("--scratch", type=Path, help="where the copies go; default: beside the first environment")
    arguments = parser.parse_args()
    originals, count = arguments.environments, arguments.copies
    importing = [str(originals[0] / "bin/python"), "-E", "-c", "import torch"]
    with tempfile.TemporaryDirectory(dir=arguments.scratch or originals[0].absolute().parent) as scratch:
        os.mkdir(fleet := f"{scratch}/fleet")
        for number in range(count):
            subprocess.run(["cp", "-al", originals[number % len(originals)], f"{fleet}/{number}"], check=True)
        # The first import writes bytecode, which -E keeps a variable from turning off.
        measure(importing)
        peer_clock, peer_processor, _ = measure(importing)
        print(f"{'':22} {'clock':>9} {'CPU':>9} {'CPU ratio':>10}")
        print(f"{f'import torch x {count}':22} {peer_clock * count:7.1f} s {peer_processor * count:7.1f} s")
        slowest = 0.0
        for name in ("audit, empty cache", "audit, again"):
            clock, processor, output = measure([*AUDIT, "--under", fleet, "--cache-dir", f"{scratch}/cache"])
            if sum(entry["error"] is None for entry in json.loads(output)["environments"]) != count:
                sys.exit("not every copy was examined")
            print(
                f"{name:22} {clock:7.1f} s {processor:7.1f} s {processor / (peer_processor * count):10.3f}", flush=True
            )
            slowest = max(slowest, clock)
    return int(slowest > BOUND * count)


if __name__ == "__main__":
    sys.exit(main())
