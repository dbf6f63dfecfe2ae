"""Publishes a scenario's packages, which are written as wheels, as the listings of a conda channel."""

import hashlib
import json
import re
from collections import defaultdict

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.model.build import Build, Runtime
from gpuresolve.rules.index import DIGEST_LENGTH, Record, record_file, write_records
from gpuresolve.util.timestamps import parse_timestamp

CUDA_RELEASES = ("11.7", "11.8", "12.1", "12.4", "12.6", "12.8", "13.0", "13.2", "13.4", "13.5", "13.7")
#: What conda brings besides the packages that a scenario names.
SCAFFOLDING = {"cuda-version", "python"}
#: By the end of a wheel's tag: the channel's folder and the platform.
PLATFORMS = {
    "any": ("noarch", "linux-x86_64"),
    "x86_64": ("linux-64", "linux-x86_64"),
    "aarch64": ("linux-aarch64", "linux-aarch64"),
    "amd64": ("win-64", "windows-x86_64"),
    "arm64": ("osx-arm64", "macos-arm64"),
}
_NAMES = {
    r"torch": "pytorch",
    r"jax-cuda\d+-plugin": "jaxlib",
    r"nvidia-cuda-nvrtc(-cu\d+)?": "cuda-nvrtc",
    r"(?:nvidia-)?(cudnn|cutensor|cupy|cusparselt)-cu(?:da)?\d+x?": r"\1",
}
#: A conda build for a GPU depends on what the wheel has behind these extras.
_GPU_EXTRAS = ("and-cuda", "with-cuda", "cuda12")


def conda_name(name):
    """None for a part of the CUDA toolkit that the channel leaves out."""
    name = canonicalize_name(name)
    renamed = (match.expand(new) for old, new in _NAMES.items() if (match := re.fullmatch(old, name)))
    return next(renamed, None if name.startswith("nvidia-") else name)


def publish_channel(folder, packages):
    """Returns the channel's address. Its measurements are in `folder`/index. It has no archives."""
    listings, measured = {subdir: {} for subdir, _ in PLATFORMS.values()}, defaultdict(list)
    records = [
        _record("cuda-version", release, "h0_0", [], constrains=[f"__cuda >={release[:2]}"])
        for release in CUDA_RELEASES
    ]
    records += [_record("python", f"3.{minor}.2", "h0_0", []) for minor in (10, 11, 12, 13)]
    for key, fields in packages.items():
        records += _from_wheel(*key.split()[:2], {"requires": fields} if isinstance(fields, list) else fields)
    for record in records:
        file = "{name}-{version}-{build}.conda".format(**record)
        digest = hashlib.sha256(f"{record['subdir']}/{file}".encode()).hexdigest()
        if code := record.pop("code", None):
            facts = Record(Version(record["version"]), *code, {digest[:DIGEST_LENGTH]: 0})
            measured[record["name"]].append(facts)
        listings[record["subdir"]][file] = record | {"sha256": digest, "size": 1000}
    for subdir, listing in listings.items():
        (folder / subdir).mkdir(parents=True)
        document = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": listing}
        (folder / subdir / "repodata.json").write_text(json.dumps(document))
    (folder / "index").mkdir()
    for name, facts in measured.items():
        write_records(record_file(folder / "index", name, "conda"), facts)
    return folder.as_uri()


def _record(name, version, build, depends, subdir="noarch", uploaded="2024-01-01T00:00:00Z", **fields):
    record = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": subdir, "depends": depends}
    return record | {"timestamp": int(parse_timestamp(uploaded).timestamp() * 1000), **fields}


def _from_wheel(wheel, version, fields):
    name, version = conda_name(wheel), version.partition("+")[0]
    if not name or fields.get("source") or "folder" in fields or "rocm" in wheel + fields.get("build", ""):
        return
    label, *sass = fields.get("build", _implied_build(wheel, version)).split() or [""]
    tag = fields.get("tag", "py3-none-manylinux_2_28_x86_64" if "build" in fields else "py3-none-any")
    subdir, platform = next(value for end, value in PLATFORMS.items() if tag.endswith(end))
    depends = [
        f"{conda_name(requirement.name)} {re.sub(r'[+][a-z0-9.]+', '', str(requirement.specifier))}".strip()
        for requirement in map(Requirement, fields.get("requires", ()))
        if conda_name(requirement.name)
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in _GPU_EXTRAS)
    ]
    # conda's builds of one package for two CUDA majors differ only in their build string.
    depends += [f"cuda-version {major}.*" for major in re.findall(r"cupy-cuda(\d+)x", str(fields.get("requires")))]
    python = f"3.{tag[3:5]}.*" if tag.startswith("cp3") else fields.get("requires_python", "")
    depends.append(f"python {python}".strip())
    depends += [f"__glibc >=2.{minor}" for minor in re.findall(r"manylinux_2_(\d+)", tag)]
    build, code = "cpu_0" if label == "cpu" else "h0_0", None
    if len(label) == len("cu128"):
        runtime, build = Runtime.from_label(label), f"cuda{label[2:]}_0"
        code = (platform, Build(runtime, tuple(sass))) if sass else None
        depends.append(f"cuda-version {runtime.number}.*")
    elif label.startswith("cu"):
        build = f"cuda{label[2:]}0_0" if name in ("jaxlib", "tensorflow") else f"h{label[2:]}_0"
        depends.append(f"cuda-version >={label[2:]},<{int(label[2:]) + 1}")
    build = f"py{tag[2:5]}{build}" if tag.startswith("cp3") and not label else build
    dated = {"uploaded": fields["uploaded"]} if "uploaded" in fields else {}
    yield _record(name, version, build, depends, subdir, code=code, **dated)
    if name == "jaxlib":
        yield _record(name, version, "cpu_0", [], subdir)


def _implied_build(wheel, version):
    """The label of a wheel whose name or version tells its CUDA."""
    if "nvrtc" in wheel:
        return "cu" + "".join(version.split(".")[:2])
    major = re.search(r"-cu(?:da)?(\d+)(x|-plugin)?$", wheel)
    return f"cu{major[1]}" if major and conda_name(wheel) != wheel else "cu12" if wheel == "tensorflow" else ""
