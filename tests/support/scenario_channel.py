"""Publishes a scenario's packages, which are written as wheels, in a conda channel."""

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.model.build import Runtime
from gpuresolve.util.timestamps import parse_timestamp
from support.conda import Channel

CUDA_RELEASES = ("11.7", "11.8", "12.1", "12.4", "12.6", "12.8", "13.0", "13.2", "13.5")
#: What conda brings besides the packages that a scenario names.
SCAFFOLDING = {"cuda-version", "python"}


def conda_name(name):
    """None for a wheel that the channel leaves out: a part of the CUDA toolkit, or a framework's plug-in."""
    name = canonicalize_name(name)
    if library := re.fullmatch(r"(?:nvidia-)?(cudnn|cutensor|cupy)-cu(?:da)?\d+x?", name):
        return library[1]
    return None if name.startswith(("nvidia-", "jax-")) else {"torch": "pytorch"}.get(name, name)


def publish_channel(folder, packages):
    """Returns the channel's address. Its measurements are in `folder`/index."""
    channel = Channel(folder)
    for release in CUDA_RELEASES:
        channel.add("cuda-version", release, subdir="noarch", constrains=[f"__cuda >={release[:2]}"])
    for minor in (11, 12, 13):
        channel.add("python", f"3.{minor}.2")
    for key, fields in packages.items():
        _add(channel, *key.split()[:2], {"requires": fields} if isinstance(fields, list) else fields)
    return channel.publish().folder.as_uri()


def _add(channel, name, version, fields):
    tag = fields.get("tag", "py3-none-manylinux_2_28_x86_64" if "build" in fields else "py3-none-any")
    if not conda_name(name) or not tag.endswith(("any", "x86_64")) or fields.get("source"):
        return
    requirements = [Requirement(line) for line in fields.get("requires", ())]
    depends = [
        f"{conda_name(requirement.name)} {requirement.specifier}".strip()
        for requirement in requirements
        if conda_name(requirement.name) and not requirement.marker
    ]
    python = f"3.{tag[3:5]}.*" if tag.startswith("cp3") else fields.get("requires_python", "")
    depends.append(f"python {python}".strip())
    if glibc := re.search(r"manylinux_2_(\d+)", tag):
        depends.append(f"__glibc >=2.{glibc[1]}")
    uploaded = parse_timestamp(fields.get("uploaded", "2024-01-01T00:00:00Z"))
    build, code = "h0_0", None
    if "build" in fields:
        label, *sass = fields["build"].split()
        runtime = Runtime("cuda", (int(label[2:4]), int(label[4:])))
        build, code = f"cuda{label[2:]}_0", (str(runtime), tuple(sass)) if sass else None
        depends.append(f"cuda-version {runtime.number}.*")
    elif major := re.search(r"-cu(?:da)?(\d+)x?$", name):
        build = f"h{major[1]}_0"
        depends.append(f"cuda-version >={major[1]},<{int(major[1]) + 1}")
    channel.add(conda_name(name), version, build, depends, code=code, timestamp=int(uploaded.timestamp() * 1000))
