"""Reads a project's name and metadata from its files, without running any of its code."""

import ast
import configparser
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.markers import Marker
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.requirements.pyproject import PYPROJECT, Pyproject
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import text_or_nothing
from gpuresolve.util.schema import decode

_NEEDED = {"requires-dist", "requires-python", "provides-extra"}
#: These back ends only download a wheel, of up to several gigabytes, whose metadata is the sdist's PKG-INFO.
_STUB_BACKENDS = ("wheel_stub.buildapi", "nvidia_stub.buildapi")


def static_metadata(tree: Path, *, is_sdist: bool) -> str | None:
    """Metadata that every wheel of the project is bound to have, by PEP 643, by PEP 621, or because it is a stub."""
    text = text_or_nothing(tree / "PKG-INFO") if is_sdist else ""
    fields = parse_email(text)[0]
    is_reliable = fields.get("metadata_version", "1") not in ("1", "1.0", "1.1", "1.2", "2.0", "2.1")
    if is_reliable and not _NEEDED & {name.lower() for name in fields.get("dynamic", [])}:
        return text
    project = _pyproject(tree)
    build_system = project.document.get("build-system")
    if text and isinstance(build_system, dict) and build_system.get("build-backend") in _STUB_BACKENDS:
        return text
    name, version = project.field("name", str, ""), fields.get("version") or project.field("version", str, "")
    if not (name and version) or project.dynamic & {"dependencies", "optional-dependencies", "requires-python"}:
        return None
    by_extra = {"": project.field("dependencies", tuple[str, ...], ())}
    by_extra |= project.field("optional-dependencies", dict[str, tuple[str, ...]], {})
    try:
        return _text(name, version, project.field("requires-python", str, ""), by_extra)
    except ValueError:
        # Back ends have syntax of their own, such as Hatch's {root:uri}.
        return None


def likely_metadata(tree: Path, *, is_sdist: bool) -> str | None:
    """Guess the metadata from an old sdist's PKG-INFO or egg-info, or from the literal arguments in setup.py."""
    if is_sdist and (text := text_or_nothing(tree / "PKG-INFO")):
        from importlib.metadata import PathDistribution

        fields = parse_email(text)[0]
        if "requires_dist" in fields:
            return text
        if infos := [*tree.glob("*.egg-info"), *tree.glob("*/*.egg-info")]:
            return with_requirements(text, PathDistribution(infos[0]).requires or [])
    arguments = _setup_arguments(tree)
    if None in arguments or "project" in _pyproject(tree).document or _setup_cfg(tree).has_section("options"):
        return None
    try:
        name, version, python = (
            decode(str, arguments.get(key, ""), tree) for key in ("name", "version", "python_requires")
        )
        by_extra = {"": decode(tuple[str, ...], arguments.get("install_requires", []), tree)}
        by_extra |= decode(dict[str, tuple[str, ...]], arguments.get("extras_require", {}), tree)
        return _text(name, version, python, by_extra) if name and version else None
    except (BadInput, ValueError):
        return None


def declared_name(tree: Path) -> str | None:
    document = _pyproject(tree).document
    tables = [document.get("project"), isinstance(tools := document.get("tool"), dict) and tools.get("poetry")]
    names = [table.get("name") for table in tables if isinstance(table, dict)]
    names += [_setup_arguments(tree).get("name"), _setup_cfg(tree).get("metadata", "name", fallback=None)]
    names += [parse_email(text_or_nothing(tree / "PKG-INFO"))[0].get("name")]
    return next((name for name in names if isinstance(name, str) and name), None)


def with_requirements(text: str, requirements: Iterable[str]) -> str:
    """Metadata with more Requires-Dist lines."""
    first, _, rest = text.partition("\n")
    return "\n".join([first, *(f"Requires-Dist: {line}" for line in requirements), rest])


def _text(name: str, version: str, python: str, by_extra: Mapping[str, Iterable[str]]) -> str:
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] if python else []
    for extra, texts in by_extra.items():
        extra = extra and canonicalize_name(extra, validate=True)
        lines += [f"Provides-Extra: {extra}"] if extra else []
        for requirement in map(Requirement, texts):
            if extra:
                condition = f"({requirement.marker}) and " if requirement.marker else ""
                requirement.marker = Marker(f"{condition}extra == '{extra}'")
            lines.append(f"Requires-Dist: {requirement}")
    return "\n".join([*lines, ""])


def _pyproject(tree: Path) -> Pyproject:
    return Pyproject(tree / PYPROJECT, exists=(tree / PYPROJECT).is_file())


def _setup_cfg(tree: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text_or_nothing(tree / "setup.cfg"))
    except configparser.Error:
        return configparser.RawConfigParser()
    return parser


def _setup_arguments(tree: Path) -> dict[str | None, object]:
    """The keywords of the one call of `setup`. What is not a literal is `...`; `**more` is under None."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(text_or_nothing(tree / "setup.py"))
    except (SyntaxError, ValueError, RecursionError):
        return {}
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call)]
    calls = [call for call in calls if ast.unparse(call.func) in ("setup", "setuptools.setup")]
    return {keyword.arg: _literal(keyword.value) for keyword in calls[0].keywords} if len(calls) == 1 else {}


def _literal(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ...
