"""Recognises releases that only reserve a name, by what their files hold. Nothing of theirs is run."""

import re
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from gpuresolve.compat.unavailable import Placeholder
from gpuresolve.fetch.pypi.metadata import identity
from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.rules.conda import PYTHON_NAMES

#: No larger file is looked into, and no more than `_MAX_UNPACKED` bytes of it.
_MAX_BYTES, _MAX_UNPACKED = 8 << 10, 256 << 10
#: Files of a source distribution that describe the project, and are not its code.
_DESCRIPTIVE = re.compile(r"(setup|package_info)\.py|pyproject\.toml|.*\.(txt|md|rst|cfg|in)|[A-Z_-]+|\..*")
_FAILS = re.compile(r"\braise\b|\bsys\.exit\(")
#: A metapackage holds no code either, but its setup.py names requirements or builds something.
_DOES_WORK = re.compile(r"install_requires|ext_modules|py_modules|subprocess")
_ADVICE = re.compile(r"""(?:pip install |install ["'`])([A-Za-z][\w.-]*\w)""")
#: A marker that was meant as a condition and stands where a requirement should, as in tensorflow-gpu.
_NO_REQUIREMENT = re.compile(r"\s*(python_version\b.*)?")


def placeholder(candidate: Candidate, catalog: Catalog) -> Placeholder | None:
    """Says whether it is a source distribution whose build fails on purpose, or an empty first wheel."""
    file = candidate.file
    if not file or candidate.direct or not 0 < (file.size or 0) <= _MAX_BYTES:
        return None
    if file.is_wheel and not _may_reserve_name(candidate, catalog):
        return None
    memo, key = catalog.wheels.memo, f"2 placeholder {identity(file.artifact)}"
    if (answer := memo.get(key)) is None:
        try:
            members = _members(catalog.wheels.store().fetch(file.artifact))
        except Exception:
            return None  # Each decompressor has errors of its own. Whatever reads the file next reports the fault.
        answer = [_is_empty_wheel(members), []] if file.is_wheel else _fails_on_purpose(members)
        memo.put(key, answer)
    is_placeholder, advised = answer
    if not is_placeholder:
        return None
    conda_name = catalog.rules[PYTHON_NAMES].get(candidate.name)
    others = (name for name in (*(conda_name.distributions if conda_name else ()), *advised) if name != candidate.name)
    return Placeholder(candidate.name, next(others, None))


def _may_reserve_name(wheel: Candidate, catalog: Catalog) -> bool:
    """An empty wheel that is pinned, or is all that the project has, is installed as pip would install it."""
    if wheel.version.major or wheel.version.minor:
        return False
    requested = (parsed for parsed in catalog.request.requirements if canonicalize_name(parsed.name) == wheel.name)
    is_pinned = any(clause.operator == "==" for parsed in requested for clause in parsed.specifier)
    return not is_pinned and any(release.version > wheel.public for release in catalog.releases(wheel.name, None))


def _members(archive: Path) -> dict[str, str]:
    """The text of each file. It is empty if the archive unpacks to more than a placeholder does."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > _MAX_UNPACKED:
                return {}
            return {name: zipped.read(name).decode(errors="replace") for name in zipped.namelist()}
    with tarfile.open(archive) as tar:
        files = [member for member in tar if member.isfile()]
        if sum(member.size for member in files) > _MAX_UNPACKED:
            return {}
        streams = ((member.name, tar.extractfile(member)) for member in files)
        return {name: stream.read().decode(errors="replace") for name, stream in streams if stream}


def _is_empty_wheel(members: Mapping[str, str]) -> bool:
    has_code = any(text.strip() for path, text in members.items() if ".dist-info/" not in path)
    return bool(members) and not has_code and not _declares_requirements(members)


def _fails_on_purpose(members: Mapping[str, str]) -> list[object]:
    """Whether it does, and the packages that it tells the user to install instead."""
    named = [(PurePosixPath(path).name, text) for path, text in members.items() if text.strip()]
    script = dict(named).get("setup.py", "")
    has_code = not all(_DESCRIPTIVE.fullmatch(name) for name, _ in named)
    fails = _FAILS.search(script) and not (has_code or _DOES_WORK.search(script) or _declares_requirements(members))
    return [bool(fails), [canonicalize_name(name) for name in _ADVICE.findall(script)]]


def _declares_requirements(members: Mapping[str, str]) -> bool:
    listed = (text for path, text in members.items() if path.endswith("requires.txt"))
    stated = (line for text in members.values() for line in re.findall(r"\nRequires-Dist:(.*)", text))
    return not all(map(_NO_REQUIREMENT.fullmatch, (*stated, *"\n".join(listed).splitlines())))
