"""`--run`: has each framework compute something small, in a process of its own, and checks the answer."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuresolve.doctor import fixes, kernels
from gpuresolve.doctor.distribution import Distribution
from gpuresolve.doctor.findings import Finding, Launch
from gpuresolve.doctor.inventory import Inventory
from gpuresolve.doctor.kernels import KERNEL, MATRIX, RESULT_MARK, SIZE
from gpuresolve.rules.doctor import STARTUPS, SYMPTOMS

#: A first launch may compile a whole framework's PTX.
TIME_LIMIT = 600
# By default JAX and TensorFlow reserve most of the GPU's memory, which other jobs may be using.
_NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def launch_all(inventory: Inventory, known: Sequence[Finding]) -> list[Finding | Launch]:
    """A failure that an error in `known` accounts for takes over that error's fix."""
    startups = inventory.rules[STARTUPS]
    jobs = [(startups[key].module, framework) for key, framework in inventory.frameworks.items()]
    jobs = [job for job in jobs if job[0] in kernels.FRAMEWORKS]
    if not jobs:
        return []
    # One at a time, because a GPU in exclusive mode admits only one process.
    with inventory.reporter.progress(f"Launching {', '.join(module for module, _ in jobs)}", None):
        results = [_launch(module, framework, inventory) for module, framework in jobs]
    causes = {finding.code: finding for finding in reversed(known) if finding.severity == "error"}
    return [
        replace(result, fix=causes[result.code].fix, remedy=causes[result.code].remedy)
        if isinstance(result, Finding) and result.code in causes
        else result
        for result in filter(None, results)
    ]


def _launch(module: str, framework: Distribution, inventory: Inventory) -> Finding | Launch | None:
    def failed(what: str, output: str = "") -> Finding:
        symptoms = inventory.rules[SYMPTOMS].items()
        code = next((code for code, rule in symptoms if any(words in output for words in rule.says)), "launch-failed")
        message = f"{framework} ({framework.location}) {what}"
        return Finding(code, "error", message, fixes.install(inventory, ["--upgrade", framework.request]), names)

    names = (framework.name,)
    on_gpu = inventory.wants_gpu and inventory.drives_gpu(framework)
    where = "the GPU" if on_gpu else "the CPU"
    try:
        done = _run(inventory, module, on_gpu)
    except subprocess.TimeoutExpired:
        return failed(f"did not finish a small matrix product and convolution on {where} in {TIME_LIMIT} s.")
    except OSError as error:
        return failed(f"cannot be started, as the environment's Python does not run: {error.strerror}.")
    inventory.reporter.detail(done.stderr)
    answers = [line.removeprefix(RESULT_MARK) for line in done.stdout.splitlines() if line.startswith(RESULT_MARK)]
    if done.returncode or not answers:
        return failed(f"failed on {where}: {_error_line(done)}", done.stderr)
    if (answer := json.loads(answers[-1])) is None:
        return None
    device, product, filtered = answer
    if not _agrees(product, expected_product()):
        return failed(f"computed a wrong matrix product on {device}.")
    if not _agrees(filtered, expected_convolution()):
        return failed(f"computed a wrong convolution on {device}.")
    return Launch(module, device)


def _run(inventory: Inventory, module: str, gpu: bool) -> subprocess.CompletedProcess[str]:
    python = inventory.environment.python or inventory.environment.prefix / "bin" / "python"
    command = [str(python.absolute()), "-c", Path(kernels.__file__).read_text(), module, "gpu" if gpu else "cpu"]
    # In an empty folder, so that a checkout named like the framework is not imported in its place.
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(
            command,
            cwd=folder,
            env=_NO_PREALLOCATION | dict(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT,
        )


def _error_line(done: subprocess.CompletedProcess[str]) -> str:
    """The exception's own line if there is one, since advice often follows it."""
    lines = [line for line in done.stderr.splitlines() if line.strip()]
    raised = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception")) and line[0] != " "]
    said = (raised or lines or ["it printed nothing"])[-1][:400]
    return f"{said} ({signal.strsignal(-done.returncode)})" if done.returncode < 0 else said


def expected_product() -> list[list[float]]:
    columns = list(zip(*MATRIX, strict=True))
    return [[sum(a * b for a, b in zip(row, column, strict=True)) for column in columns] for row in MATRIX]


def expected_convolution() -> list[list[float]]:
    inner = range(SIZE - len(KERNEL) + 1)
    taps = [(i, j, weight) for i, row in enumerate(KERNEL) for j, weight in enumerate(row)]
    return [[sum(weight * MATRIX[y + i][x + j] for i, j, weight in taps) for x in inner] for y in inner]


def _agrees(actual: list[list[float]], expected: list[list[float]]) -> bool:
    """Loosely, since cuDNN may convolve through an FFT. A wrong answer is off by a whole number or more."""
    if list(map(len, actual)) != list(map(len, expected)):
        return False
    return all(abs(a - b) < 0.25 for x, y in zip(actual, expected, strict=True) for a, b in zip(x, y, strict=True))
