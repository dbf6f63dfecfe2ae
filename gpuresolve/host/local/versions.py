"""The versions that an installation states in its file names, manifests and headers."""

import glob
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.version import Version

from gpuresolve.host.local.places import glob_folders
from gpuresolve.rules.local import Toolkit
from gpuresolve.util.files import text_or_nothing

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})*"
_DEFINE = re.compile(r"define[ \t]+(\w+)[ \t]+\(?([0-9]{1,9})\b")
_MAX_LENGTH = 1 << 20


def _first_number(text: str) -> Version | None:
    match = re.search(_NUMBER, text)
    return Version(match[0]) if match else None


def in_name(name: str) -> Version | None:
    """The version in a file name, such as 13.1.0.3 for `libcublas.so.13.1.0.3`."""
    match = re.search(rf"\.so\.({_NUMBER})$", name)
    return Version(match[1]) if match else None


def in_manifest(prefix: Path, entry: str | None) -> Version | None:
    """A component's version from the version.json that NVIDIA's installers write."""
    try:
        return _first_number(json.loads(text_or_nothing(prefix / "version.json", _MAX_LENGTH))[entry]["version"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def in_header(header: Path, macros: Sequence[str]) -> Version | None:
    """The version that a C header's macros define. Older headers lack the fourth macro, for the build."""
    defined = dict(reversed(_DEFINE.findall(text_or_nothing(header, _MAX_LENGTH)))) if macros else {}
    numbers = [defined.get(macro) for macro in macros]
    return Version(".".join(filter(None, numbers))) if numbers and all(numbers[:3]) else None


def in_dist_info(prefix: Path, distributions: Iterable[str]) -> Version | None:
    """The version of the wheel that owns a prefix, since a wheel's files have no versions in their names."""
    infos = (info.partition("-") for site in prefix.parents[:2] for info in glob.glob("*.dist-info", root_dir=site))
    stated = {name.lower().replace("_", "-"): version for name, _, version in infos}
    return next((_first_number(stated[name]) for name in distributions if name in stated), None) if stated else None


def release_of(prefix: Path, key: str, toolkit: Toolkit) -> Version | None:
    """The release of the toolkit at a prefix, if it states one."""
    stated = [
        in_manifest(prefix, key),
        *(_first_number(text_or_nothing(prefix / name, _MAX_LENGTH)) for name in toolkit.release_files),
    ]
    for include in glob_folders(prefix, toolkit.includes, toolkit):
        stated += [in_header(include / name, toolkit.release_macros) for name in toolkit.release_headers]
    return next(filter(None, stated), None)


def cudart_release(include: Path) -> Version | None:
    """12.1 for a CUDART_VERSION of 12010."""
    packed = in_header(include / "cuda_runtime_api.h", ["CUDART_VERSION"])
    return packed and Version(f"{packed.major // 1000}.{packed.major % 1000 // 10}")
