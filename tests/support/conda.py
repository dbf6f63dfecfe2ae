"""A small conda channel, shaped like conda-forge's GPU packages, and an index of what its builds hold."""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from collections import defaultdict

import zstandard
from packaging.version import Version

from gpuresolve.model.build import Build, Runtime
from gpuresolve.rules.index import DIGEST_LENGTH, Record, record_file, write_records
from support.linking import library

PYTHON = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{PYTHON}/site-packages"

UP_TO_AMPERE = ("50", "60", "70", "75", "80", "86")
UP_TO_HOPPER = (*UP_TO_AMPERE, "90")
FROM_TURING = ("75", "80", "86", "90", "100", "120")


class Channel:
    """`add` writes a package; `publish` writes the listings, and the index records of those given `sass`."""

    def __init__(self, folder):
        self.folder = folder
        self._listings = {subdir: {} for subdir in ("noarch", "linux-64", "linux-aarch64")}
        self._measured = defaultdict(list)

    def add(self, name, version, build="h0_0", depends=(), *, subdir="linux-64", files=None, code=None, **fields):
        """`code` is (runtime, sass, ptx). `contents` replaces the archive's bytes."""
        contents = fields.pop("contents", None)
        record = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": subdir}
        record |= {"depends": list(depends), "timestamp": 1_700_000_000_000, **fields}
        file = self.folder / subdir / f"{name}-{version}-{build}.conda"
        _pack(file, record, {f"share/{name}/build.txt": f"{version} {build}"} if files is None else files)
        if contents:
            file.write_bytes(contents)
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        self._listings[subdir][file.name] = record | {"sha256": digest, "size": file.stat().st_size}
        if code:
            facts = Build(Runtime.parse(code[0]), *code[1:])
            self._measured[name].append(Record(Version(version), "linux-x86_64", facts, {digest[:DIGEST_LENGTH]: 0}))
        return file

    def add_python(self, subdir="linux-64"):
        """This very interpreter, which takes the prefix for its own because of the pyvenv.cfg beside its name."""
        real = sys._base_executable
        files = {
            "bin/python": f'#!/bin/bash\nexec -a "$0" {real} "$@"\n',
            "bin/pyvenv.cfg": f"home = {real.rpartition('/')[0]}\ninclude-system-site-packages = false\n",
            f"{SITE}/README.txt": "",
        }
        self.add("python", f"{PYTHON}.0", files=files, subdir=subdir)

    def add_module(self, name, version, build="py_0", depends=(), *, module=None, **fields):
        module = module or name.replace("-", "_")
        info = f"{SITE}/{module}-{version}.dist-info"
        files = {
            f"{SITE}/{module}/__init__.py": f"__version__ = {version!r}\nbuild = {build!r}\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\n",
            f"{info}/INSTALLER": "conda\n",
        }
        return self.add(name, version, build, [f"python {PYTHON}.*", *depends], files=files, **fields)

    def publish(self):
        for subdir, listing in self._listings.items():
            (self.folder / subdir).mkdir(parents=True, exist_ok=True)
            document = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": listing}
            (self.folder / subdir / "repodata.json").write_text(json.dumps(document))
        (self.folder / "index").mkdir(exist_ok=True)
        for name, records in self._measured.items():
            write_records(record_file(self.folder / "index", name, "conda"), records)
        return self


def _pack(file, record, files):
    files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
    paths = [
        {"_path": path, "path_type": "hardlink", "sha256": hashlib.sha256(data).hexdigest(), "size_in_bytes": len(data)}
        for path, data in files.items()
    ]
    info = {"info/index.json": record, "info/paths.json": {"paths_version": 1, "paths": paths}}
    stem = file.name.removesuffix(".conda")
    file.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
        archive.writestr(f"info-{stem}.tar.zst", _tar({k: json.dumps(v).encode() for k, v in info.items()}))
        archive.writestr(f"pkg-{stem}.tar.zst", _tar(files))


def _tar(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(data), 0o755 if path.startswith("bin/") else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return zstandard.compress(stream.getvalue())


def gpu_channel(folder):
    channel = Channel(folder)
    channel.add_python()
    channel.add("python", "3.9.20")
    _add_toolkits(channel)
    _add_libraries(channel)
    _add_frameworks(channel)
    _add_arm(channel)
    channel.add_module("numpy", "1.26.4")
    channel.add_module("numpy", "2.3.0", timestamp=1_750_000_000_000)
    channel.add_module("fitter", "1.0", depends=["numpy"])
    channel.add_module("fitter", "2.0", depends=["oldstats"])
    channel.add_module("oldstats", "1.0", depends=["numpy <2"])
    channel.add_module("numba", "0.61.0", constrains=["cuda-version >=11.2"])
    channel.add_module("boost-trees", "2.0", "cuda129_py_0", ["cuda-version >=12.9,<13"])
    channel.add_module("boost-trees", "2.1", "cpu_py_0")
    channel.add("zlib", "1.3")
    channel.add("tzdata", "2025b", subdir="noarch")
    return channel.publish()


def _line(major):
    return f"cuda-version >={major},<{major + 1}.0a0"


def _add_toolkits(channel):
    for release in ("11.1", "11.8", "12.1", "12.2", "12.9", "13.0"):
        major, minor = map(int, release.split("."))
        limits = [f"__cuda >={major}", f"cudatoolkit {release}|{release}.*"]
        channel.add("cuda-version", release, subdir="noarch", constrains=limits)
        exactly = [f"cuda-version >={release},<{major}.{minor + 1}.0a0"]
        if major == 11:
            channel.add("cudatoolkit", f"{release}.0", constrains=["__cuda >=11"])
        else:
            sass = UP_TO_HOPPER if major == 12 else FROM_TURING
            blas = library(f"lib/libcublasLt.so.{major}")
            channel.add("libcublas", f"{release}.0.1", depends=exactly, files=blas, code=(f"cuda+{release}", sass))
            channel.add("cuda-nvrtc", f"{release}.1", depends=exactly)
            channel.add("cuda-nvvm-impl", f"{release}.1", depends=exactly)


def _add_libraries(channel):
    for version, major, sass in (
        ("9.10.2.21", 12, UP_TO_HOPPER),
        ("9.11.0.98", 12, FROM_TURING),
        ("9.20.0.48", 13, FROM_TURING),
    ):
        needs = [_line(major), "__glibc >=2.28,<3.0.a0"]
        channel.add("libcudnn", version, depends=[*needs, "libcublas"], code=(f"cuda+{major}", sass))
        channel.add("cudnn", version, depends=[*needs, f"libcudnn {version} h0_0"])
    for version, major, sass in (
        ("1.7.0.1", 12, UP_TO_HOPPER),
        ("2.5.0.2", 13, FROM_TURING),
        ("2.6.0.4", 12, FROM_TURING),
    ):
        channel.add("cutensor", version, depends=[_line(major), "libcublas"], code=(f"cuda+{major}", sass))
    channel.add("nccl", "2.30.0.1", depends=[_line(12)], code=("cuda+12", FROM_TURING))


def _add_frameworks(channel):
    for version, major, sass in (("13.6.0", 12, UP_TO_HOPPER), ("14.0.1", 13, FROM_TURING)):
        core = {"constrains": [_line(major), f"__cuda >={major}"], "code": (f"cuda+{major}", sass), "module": "cupy"}
        channel.add_module("cupy-core", version, **core)
        channel.add("cupy", version, "py_0", [_line(major), f"cupy-core {version} py_0", "cuda-nvrtc", "python"])
    for version, vision, release, sass in (
        ("2.8.0", "0.23.0", "12.1", UP_TO_HOPPER),
        ("2.10.0", "0.25.0", "13.0", FROM_TURING),
        ("2.10.0", "0.25.0", None, None),
        ("2.13.0", "0.28.0", None, None),
    ):
        label = f"cuda{release.replace('.', '')}" if release else "cpu"
        gpu = [f"cuda-version >={release},<{int(release[:2]) + 1}", "libcublas"] if release else []
        gpu += ["nccl"] if release == "12.1" else []
        channel.add("libtorch", version, f"{label}_mkl_0", gpu, code=release and (f"cuda+{release}", sass))
        needs = [*gpu, *(["__cuda"] if release else []), f"libtorch {version} {label}_mkl_0", "numpy"]
        channel.add_module("pytorch", version, f"{label}_mkl_py_0", needs, module="torch")
        for name, own in (("torchvision", vision), ("torchaudio", version)):
            code = release and (f"cuda+{release}", sass)
            channel.add_module(name, own, f"{label}_py_0", [*gpu, f"pytorch {version} {label}*"], code=code)
    channel.add("jax", "0.9.0", "pyh_0", ["python", "jaxlib 0.9.0"], subdir="noarch")
    channel.add_module("jaxlib", "0.9.0", "cpu_py_0", build_number=300)
    needs = ["__cuda", "cuda-version >=12.9,<13", "cudnn >=9.10.2.21"]
    channel.add_module("jaxlib", "0.9.0", "cuda129_py_0", needs, code=("cuda+12.9", UP_TO_HOPPER))
    for label, toolkit in (("cpu", []), ("cuda111", ["cudatoolkit 11.1|11.1.*"])):
        code = ("cuda+11.1", UP_TO_AMPERE) if toolkit else None
        order = {"build_number": 0 if toolkit else 5}
        channel.add("pytorch", "1.9.1", f"{label}py39_0", ["python 3.9.*", *toolkit], code=code, **order)
        channel.add("torchvision", "0.10.1", f"py39{label}_0", [f"pytorch 1.9.1 {label}*", *toolkit], code=code)


def _add_arm(channel):
    arm = {"subdir": "linux-aarch64"}
    channel.add_python(**arm)
    channel.add("arm-variant", "1.2.0", "tegra", subdir="noarch")
    channel.add("pytorch", "2.7.1", "cuda129_tegra_0", ["python", "cuda-version 12.9.*", "arm-variant * tegra"], **arm)
    channel.add("pytorch", "2.8.0", "cuda129_generic_0", ["python", "cuda-version 12.9.*"], **arm)
    channel.add("pytorch", "2.8.0", "cpu_generic_0", ["python"], **arm)
