"""Finds a project's files, and says what its lock should cover."""

from dataclasses import field, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidName, canonicalize_name

from gpuresolve.lock.universal import Selection
from gpuresolve.model.request import Inputs
from gpuresolve.requirements.environment_file import is_environment_file
from gpuresolve.requirements.pyproject import Pyproject
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import decode

LOCK = Path("pylock.toml")
PYPROJECT = Path("pyproject.toml")
_OTHER_FILES = tuple(map(Path, ("environment.yml", "environment.yaml", "requirements.in", "requirements.txt")))


@dataclass(frozen=True)
class Project:
    #: What is always installed.
    inputs: Inputs
    #: The extras and groups that are locked too, and installed on request.
    optional: Selection = field(default_factory=Selection)
    default_groups: tuple[str, ...] = ()
    #: The extras and groups that cannot be locked, because the project says that they exclude each other.
    conflicting: Selection = field(default_factory=Selection)
    requires_python: SpecifierSet | None = None
    #: It can be built and installed itself.
    is_package: bool = False

    @property
    def is_conda(self) -> bool:
        return any(map(is_environment_file, self.inputs.files))

    def with_selection(self, selection: Selection) -> Inputs:
        extras, groups = (*self.inputs.extras, *selection.extras), (*self.inputs.groups, *selection.groups)
        return replace(self.inputs, extras=extras, groups=groups)


def find_project(given: Inputs) -> Project:
    """The project that the inputs name. If they name no requirements, it is the one in the current folder."""
    if given.requirements or given.files:
        pyprojects = [file for file in given.files if file.suffix == ".toml"]
        return Project(given, requires_python=_Pyproject(pyprojects[0]).requires_python if pyprojects else None)
    pyproject = _Pyproject(PYPROJECT) if PYPROJECT.is_file() else None
    file = next(filter(Path.is_file, _OTHER_FILES), None)
    requires_python = pyproject.requires_python if pyproject else None
    if pyproject and (
        pyproject.has_dependencies or given.extras or given.groups or (pyproject.is_project and not file)
    ):
        return pyproject.project(replace(given, files=(PYPROJECT,)))
    if file is None and not given.editables:
        raise BadInput(
            "nothing to lock: this folder has no pyproject.toml with dependencies, requirements.txt or environment.yml;"
            " name a file with -r, or name packages"
        )
    return Project(replace(given, files=(file,) if file else ()), requires_python=requires_python)


class _Pyproject(Pyproject):
    @property
    def is_project(self) -> bool:
        """False for a file that holds only tools' settings."""
        return self.is_package or bool(self.section("dependency-groups")) or "workspace" in self.section("tool", "uv")

    @property
    def has_dependencies(self) -> bool:
        return bool(self.section("project").get("dependencies")) or "dependencies" in self.dynamic

    @property
    def requires_python(self) -> SpecifierSet | None:
        return self.field("requires-python", SpecifierSet, None)

    def project(self, inputs: Inputs) -> Project:
        """As in uv, every extra and group is locked and `dev` is installed by default, unless `inputs` choose some."""
        if inputs.extras or inputs.groups:
            return Project(inputs, requires_python=self.requires_python)
        conflicting = self._conflicting()
        declared = self._names(self.section("project", "optional-dependencies"))
        extras = tuple(name for name in declared if name not in conflicting.extras)
        groups = tuple(name for name in self._names(self.groups) if name not in conflicting.groups)
        if groups and not (self.is_package or "workspace" in self.section("tool", "uv")):
            inputs = replace(inputs, files=())
        default_groups = tuple(name for name in groups if name in self.default_groups)
        is_package = "build-system" in self.document
        return Project(inputs, Selection(extras, groups), default_groups, conflicting, self.requires_python, is_package)

    def _conflicting(self) -> Selection:
        sets = self.section("tool", "uv").get("conflicts", [])
        decoded = decode(tuple[tuple[dict[str, str], ...], ...], sets, self.path, "tool.uv.conflicts")
        members = [member for members in decoded for member in members]
        return Selection(
            *(self._names([member[kind] for member in members if kind in member]) for kind in ("extra", "group"))
        )

    def _names(self, names: Any) -> tuple[str, ...]:
        try:
            return tuple(sorted({canonicalize_name(name, validate=True) for name in names}))
        except InvalidName as error:
            raise BadInput(f"{self.path}: an extra's or a group's {error}") from error
