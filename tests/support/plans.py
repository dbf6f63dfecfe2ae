"""Plans written out by hand, for tests that need no solver."""

import hashlib

from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.plan import Artifact, Package, Plan
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.tags import parse_target

SYSTEM = "linux-x86_64-glibc+2.28-python+3.12"
V100, H100 = "driver+535-sm+70", "driver+580-sm+90"
_RULES = Rules()


def target(gpus="", system=SYSTEM):
    return parse_target(f"{system}-{gpus}".rstrip("-"), _RULES)


def cuda(release, *sass, **fields):
    return Build(Runtime.parse(f"cuda+{release}"), tuple(map(str, sass)), **fields)


def wheel(name, version="1.0", build=None, *, tag="py3-none-any", size=10, **fields):
    filename = f"{name.replace('-', '_')}-{version}-{tag}.whl"
    file = Artifact(filename, f"https://index.example/{filename}", hashlib.sha256(filename.encode()).hexdigest(), size)
    return Package(name, version, **{"file": file, "build": build} | fields)


def conda(name, version="1.0", build=None, *, depends=(), size=10, noarch=None):
    filename = f"{name}-{version}-0.conda"
    file = Artifact(filename, f"https://channel.example/main/linux-64/{filename}", "c" * 64, size)
    record = {"name": name, "version": version, "build": "0", "depends": list(depends)}
    record |= {"noarch": noarch} if noarch else {}
    names = tuple(spec.split()[0] for spec in depends if not spec.startswith("__"))
    return Package(name, version, "conda", file=file, build=build, record=record, dependencies=names)


def file_of(path):
    data = path.read_bytes()
    return Artifact(path.name, path.as_uri(), hashlib.sha256(data).hexdigest(), len(data))


def plan(*packages, on=(V100,), system=SYSTEM, **fields):
    runtime = next((package.build.runtime for package in packages if package.build), None)
    return Plan(tuple(target(gpus, system) for gpus in on), runtime, packages, **fields)
