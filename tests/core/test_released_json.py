"""Every key that a release printed with `--json` is still printed, with a value of the same type.

To record a release, run this test with `RECORD_JSON_KEYS=tests/core/surfaces/RELEASE.keys`.
"""

import os
import shlex
from pathlib import Path

import pytest

from gpuresolve.host.detect.system import host_fields
from support.fleets import lend_dependencies
from support.machines import driver_library, machine  # noqa: F401
from support.wheels import make_wheel

SURFACES = Path(__file__).with_name("surfaces")
RECORD_IN = os.environ.get("RECORD_JSON_KEYS") and Path(os.environ["RECORD_JSON_KEYS"]).absolute()
VOLTA = "--gpu V100 --driver 580"
COMMAND_LINES = [
    "detect --save here",
    "config",
    "cache info",
    "index list",
    "index show cudnn",
    "scan torch-2.10.0-py3-none-any.whl",
    f"resolve 'torch>=2.11' {VOLTA}",
    f"resolve torch small==1 {VOLTA} -o pylock.first.toml",
    f"resolve torch==2.16.0 --relax small==2 {VOLTA} -o pylock.first.toml",
    f"resolve torch --format uv {VOLTA}",
    f"explain torch {VOLTA}",
    f"prefetch torch {VOLTA} -o bundle",
    f"container torch {VOLTA} -o image",
    f"lock torch small {VOLTA}",
    f"sync {VOLTA}",
    f"install small==1 {VOLTA}",
    f"list {VOLTA}",
    f"env {VOLTA}",
    "doctor --gpu gfx90a",
    "doctor --gpu sm_60 --lock pylock.toml",
    "doctor --gpu sm_60 --under .",
    "doctor --gpu sm_120 --fix --yes",
    "uninstall small",
]


def key_paths(value, path=""):
    """Yields lines such as `.packages[].name: str`. A null says only that its key exists."""
    yield path
    if value is not None:
        yield f"{path}: {type(value).__name__}"
    if isinstance(value, list):
        for element in value:
            yield from key_paths(element, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith((".variables", ".value", ".records")):
        for key, element in value.items():
            yield from key_paths(element, f"{path}.{key}")


def test_every_released_key_is_still_printed(cli, index, machine, monkeypatch):  # noqa: F811
    if (host_fields()["os"], host_fields()["cpu"]) != ("linux", "x86_64"):
        pytest.skip("the look-alike wheels are for linux-x86_64")
    machine.boot()
    index.add_torch("2.10.0", "cu128", [70, 90])
    index.add_torch("2.16.0", "cu130", [90, 120])
    index.add("small", "1")
    index.add("small", "2")
    lend_dependencies(index, monkeypatch)
    make_wheel(Path.cwd(), "torch", "2.10.0")

    printed = set()
    for line in COMMAND_LINES:
        result = cli(*shlex.split(line), "--json")
        assert result.code in (0, 1), result.err
        printed |= {f"{line} (exit {result.code}) | {path}" for path in key_paths(result.json) if path.startswith(".")}
    if RECORD_IN:
        typed = {path.rpartition(": ")[0] for path in printed}
        RECORD_IN.write_text("".join(f"{path}\n" for path in sorted(printed - typed)))
    released = {line for file in SURFACES.glob("*.keys") for line in file.read_text().splitlines()}
    assert released
    assert sorted(released - printed) == []
