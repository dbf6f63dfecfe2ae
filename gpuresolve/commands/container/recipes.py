"""The text of a Containerfile and of an Apptainer definition."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuresolve.commands.bundle.tool import LAUNCHER
from gpuresolve.lock.node import gpu_tag, has_conda_part
from gpuresolve.model.plan import Plan
from gpuresolve.util.errors import BadInput

PREFIX = "/opt/env"
#: Where the locks stay in the image, and where the context's other files are while it is built.
HOME = "/opt/gpuresolve"

_MOUNT = "/mnt/gpuresolve"
_WORD = re.compile(r"[\w.,:/@+=~-]+")
_PHRASE = re.compile(r"[\w.,:;/@+=~<>() -]*")


@dataclass(frozen=True)
class Step:
    """One install. Paths are relative to the context."""

    lock: str
    #: The folders of local files that its lock names.
    folders: tuple[str, ...]


@dataclass(frozen=True)
class Recipe:
    image: str
    plan: Plan
    steps: Sequence[Step]
    variables: Mapping[str, str]
    labels: Mapping[str, str]

    def __post_init__(self) -> None:
        """Neither format can quote a line break, and each expands `$` in places where the other does not."""
        paths = [path for step in self.steps for path in (step.lock, *step.folders)]
        for text in (self.image, *self.plan.allowed, *paths, *self._targets):
            _require_plain(text, _WORD)
        for text in (*self.variables.values(), *self.labels.values()):
            _require_plain(text, _PHRASE)

    def containerfile(self) -> str:
        tool = f"RUN --mount=type=bind,from=gpuresolve,target={_MOUNT}"
        lines = [
            "# Written by `gpuresolve container`, which replaces it on each run. Build your own image FROM its result.",
            "FROM scratch AS gpuresolve",
            f"COPY {LAUNCHER} /{LAUNCHER}",
            "COPY tool /tool",
            "",
            f"FROM {self.image}",
        ]
        for step in self.steps:
            mounts = [f"--mount=type=bind,source={folder},target={HOME}/{folder}" for folder in step.folders]
            install = f"NETRC=/run/secrets/netrc {self._install(_MOUNT, step)}"
            run = _continued(f"{tool} --mount=type=secret,id=netrc", *mounts, install)
            lines += ["", f"COPY {step.lock} {HOME}/{step.lock}", run]
        variables = {"PATH": f"{PREFIX}/bin:$PATH", **self._variables}
        lines += ["", _continued("ENV", *_pairs(variables)), _continued("LABEL", *_pairs(self.labels))]
        return "\n".join([*lines, "", _continued(tool, self._doctor(_MOUNT)), ""])

    def apptainer(self) -> str:
        """The text of an Apptainer definition. A SIF file has no layers, so one install does it all."""
        step = self.steps[-1]
        temporary = (LAUNCHER, "tool", *step.folders)
        exports = [f"export {name}={shlex.quote(value)}" for name, value in self._variables.items()]
        sections = {
            "files": [f"{name} {HOME}/{name}" for name in (step.lock, *temporary)],
            "post": [
                self._install(HOME, step),
                self._doctor(HOME),
                shlex.join(["rm", "-r", *(f"{HOME}/{name}" for name in temporary)]),
            ],
            "environment": [f'export PATH="{PREFIX}/bin:$PATH"', *exports],
            "labels": [f"{name} {value}" for name, value in self.labels.items()],
        }
        lines = [
            "# Written by `gpuresolve container`, which replaces it on each run. Build it from this folder.",
            f"Bootstrap: {'localimage' if self.image.endswith('.sif') else 'docker'}",
            f"From: {self.image}",
        ]
        for name, body in sections.items():
            lines += ["", f"%{name}", *(f"    {line}" for line in body)]
        return "\n".join([*lines, ""])

    @property
    def _variables(self) -> dict[str, str]:
        return {"CONDA_PREFIX" if has_conda_part(self.plan) else "VIRTUAL_ENV": PREFIX, **self.variables}

    @property
    def _targets(self) -> list[str]:
        """Only the GPUs are named, so that the lock is checked against the image's real libc and Python."""
        tags = dict.fromkeys(gpu_tag(target) or target.platform for target in self.plan.targets)
        return [word for tag in tags for word in ("--target", tag)]

    def _install(self, tool: str, step: Step) -> str:
        words = ["install", "--lock", f"{HOME}/{step.lock}", "--prefix", PREFIX, "--no-cache", *self._targets]
        return shlex.join(["sh", f"{tool}/{LAUNCHER}", *words])

    def _doctor(self, tool: str) -> str:
        command = shlex.join(["sh", f"{tool}/{LAUNCHER}", "doctor", "--prefix", PREFIX, *self._targets])
        allowed = f"GPURESOLVE_ALLOW={shlex.quote(' '.join(self.plan.allowed))} " if self.plan.allowed else ""
        return f"{allowed}GPURESOLVE_NO_CACHE=1 {command}"


def _require_plain(text: str, pattern: re.Pattern[str]) -> None:
    if not pattern.fullmatch(text):
        raise BadInput(f"{text!r:.80} cannot be written into a container recipe: it is not a plain name")


def _pairs(values: Mapping[str, str]) -> list[str]:
    return [f"{name}={json.dumps(value)}" for name, value in values.items()]


def _continued(*parts: str) -> str:
    return " \\\n    ".join(parts)
