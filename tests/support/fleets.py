"""A small torch for an index, with one build for old GPUs and one for new."""

import subprocess
import sys

from gpuresolve.commands.bundle import tool
from support.conda import gpu_channel

PASCAL, TURING, HOPPER, BLACKWELL = (f"driver+580-sm+{sm}" for sm in (60, 75, 90, 120))


def add_two_builds(index):
    index.add("small", "1.0")
    index.add_torch("2.7.1", "cu126", [60, 70, 75, 80, 90], requires=["small"])
    index.add_torch("2.10.0", "cu128", [70, 75, 80, 90, 120], requires=["small"])


def on(*tags):
    return [word for tag in tags for word in ("--target", tag)]


def version_in(prefix, module):
    code = f"import {module}; print({module}.__version__)"
    return subprocess.run(
        [f"{prefix}/bin/python", "-c", code], capture_output=True, text=True, check=True
    ).stdout.strip()


def lend_dependencies(index, monkeypatch):
    """Makes gpuresolve depend on one tiny wheel, whose `click` lets the carried copy borrow this installation's."""
    folders = [folder for folder in sys.path if folder.endswith("-packages")]
    borrow = f"""import sys
del sys.modules["click"]
site = sys.path.pop(0)
sys.path += {folders!r}
import click
sys.path.insert(0, site)
"""
    index.add("borrower", "1.0", files={"click.py": borrow})
    monkeypatch.setattr(tool, "_requirements", lambda: ["borrower", "gpuresolve-absent; extra == 'dev'"])


def use_channel(folder, monkeypatch):
    """Makes the small GPU channel the default one."""
    channel = gpu_channel(folder)
    monkeypatch.setenv("GPURESOLVE_CHANNEL", folder.as_uri())
    monkeypatch.setenv("GPURESOLVE_VARIANT_INDEX", str(folder / "index"))
    return channel
