"""The text of a Containerfile and of an Apptainer definition."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence

from gpuresolve.commands.bundle.tool import LAUNCHER
from gpuresolve.commands.container import shell_steps
from gpuresolve.commands.container.digests import DIGEST, split_tag
from gpuresolve.commands.container.edits import place_for_steps
from gpuresolve.commands.container.options import ImageOptions
from gpuresolve.lock.node import gpu_tag
from gpuresolve.model.plan import Plan, has_conda_part
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.variable_names import is_secret, is_variable_name

PREFIX = "/opt/env"
#: Where the locks stay in the image, and where the context's other files are while it is built.
HOME = "/opt/gpuresolve"

_MOUNT = "/mnt/gpuresolve"
_CACHE = "/var/cache/gpuresolve"
_NETRC = "/run/secrets/netrc"
_ACTIVATION = f"{HOME}/activate.sh"
_ENTRY_POINT = f"{HOME}/entrypoint"
_HEADER = "# Written by `gpuresolve container`. The next run keeps what you add at the marks for your steps."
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
    options: ImageOptions

    def __post_init__(self) -> None:
        """Neither format can quote a line break, and each expands `$` in places where the other does not."""
        paths = [path for step in self.steps for path in (step.lock, *step.folders)]
        for text in (self.image, *self.plan.allowed, *paths, *self._targets):
            _require_plain(text, _WORD)
        for text in (*self.variables.values(), *self.labels.values()):
            _require_plain(text, _PHRASE)
        for name, value in self._own_variables.items():
            if not (is_variable_name(name) and value.replace("\t", " ").isprintable()):
                raise BadInput(
                    f"a container recipe cannot set {name!r:.80}: it needs a plain name and one line of text"
                )

    def containerfile(self) -> str:
        tool = f"RUN --mount=type=bind,from=gpuresolve,target={_MOUNT}"
        lines = [
            _HEADER,
            "FROM scratch AS gpuresolve",
            f"COPY {LAUNCHER} /{LAUNCHER}",
            "COPY tool /tool",
            "",
            f"FROM {self.image}",
            "USER 0:0",
        ]
        if self.options.system_packages:
            lines.append("RUN " + _continued(*shell_steps.install_system_packages(self.options.system_packages)))
        lines += ["", *place_for_steps("before", "as root, before the environment is installed")]
        cache_mounts = [f"--mount=type=cache,id=gpuresolve,target={_CACHE}"] if self.options.cache_mounts else []
        cache = f"GPURESOLVE_CACHE_DIR={_CACHE}" if cache_mounts else "GPURESOLVE_NO_CACHE=1"
        for step in self.steps:
            mounts = [f"--mount=type=bind,source={folder},target={HOME}/{folder}" for folder in step.folders]
            install = f"NETRC={_NETRC} {cache} {self._install(_MOUNT, step)}"
            run = _continued(f"{tool} --mount=type=secret,id=netrc", *cache_mounts, *mounts, install)
            lines += ["", f"COPY {step.lock} {HOME}/{step.lock}", run]
        variables = [f'PATH="{PREFIX}/bin:$PATH"', *_pairs(self._variables)]
        lines += ["", _continued("ENV", *variables), _continued("LABEL", *_pairs(self.labels))]
        if has_conda_part(self.plan):
            activation = shell_steps.write_activation(PREFIX, _ACTIVATION)
            lines += ["", "RUN " + _continued(*activation)]
            lines += ["RUN " + _continued(*shell_steps.write_entry_point(_ACTIVATION, _ENTRY_POINT))]
            lines += [f'ENTRYPOINT ["{_ENTRY_POINT}"]', 'CMD ["sh"]']
        lines += ["", *place_for_steps("after", "as root, before the environment is checked")]
        lines += ["", _continued(tool, self._doctor(_MOUNT, self._targets))]
        if ids := self.options.ids:
            lines += ["", "RUN " + _continued(*shell_steps.add_user(*ids)), f"ENV HOME={shell_steps.USER_HOME}"]
            lines.append(f"USER {ids[0]}:{ids[1]}")
        return "\n".join([*lines, "", *place_for_steps("last", "as the image's user, to the end of the file"), ""])

    def apptainer(self) -> str:
        """A SIF file has no layers, so one install does it all. It keeps gpuresolve, for its test."""
        step, is_conda = self.steps[-1], has_conda_part(self.plan)
        packages = self.options.system_packages
        # Apptainer takes `{{ name }}` for a build argument, wherever it stands.
        quoted = {name: re.sub(r"{(?={)", "{''", shlex.quote(value)) for name, value in self._variables.items()}
        sections = {
            "setup": [
                f"# A place for: apptainer build --bind $HOME/.netrc:{_NETRC}:ro",
                f'mkdir -p "$APPTAINER_ROOTFS{posixpath.dirname(_NETRC)}" && touch "$APPTAINER_ROOTFS{_NETRC}"',
            ],
            "files": [f"{name} {HOME}/{name}" for name in (step.lock, LAUNCHER, "tool", *step.folders)],
            "post": [
                *(shell_steps.install_system_packages(packages) if packages else []),
                *place_for_steps("before", "before the environment is installed"),
                f"NETRC={_NETRC} GPURESOLVE_NO_CACHE=1 {self._install(HOME, step)}",
                *([" ".join(shell_steps.write_activation(PREFIX, _ACTIVATION))] if is_conda else []),
                f'export PATH="{PREFIX}/bin:$PATH"',
                *place_for_steps("after", "before the environment is checked"),
                self._doctor(HOME, self._targets),
                *(shlex.join(["rm", "-r", f"{HOME}/{folder}"]) for folder in step.folders),
                f"chmod -R a+rX {HOME}",
            ],
            "environment": [
                f'export PATH="{PREFIX}/bin:$PATH"',
                *(f"export {name}={value}" for name, value in quoted.items()),
                *([f". {_ACTIVATION}"] if is_conda else []),
            ],
            "labels": [f"{name} {value}" for name, value in self.labels.items()],
            "runscript": ['[ $# -gt 0 ] || set -- "$(command -v python || echo sh)"', 'exec "$@"'],
            "test": [f"[ $# -gt 0 ] || set -- {shlex.join(self._targets)}", self._doctor(HOME, []) + ' "$@" || exit'],
        }
        # Apptainer's older releases refuse a name with both a tag and a digest.
        name, _, digest = self.image.partition("@")
        lines = [
            f"{_HEADER} Build it from this folder.",
            f"Bootstrap: {'localimage' if self.image.endswith('.sif') else 'docker'}",
            f"From: {f'{split_tag(name)[0]}@{digest}' if DIGEST.fullmatch(digest) else self.image}",
        ]
        for name, body in sections.items():
            lines += ["", f"%{name}", *(f"    {line}" for line in body)]
        return "\n".join([*lines, "", *place_for_steps("last", "more tests, then sections of your own"), ""])

    @property
    def _variables(self) -> dict[str, str]:
        prefix = {"CONDA_PREFIX" if has_conda_part(self.plan) else "VIRTUAL_ENV": PREFIX}
        # Apptainer mounts the user's home folder, whose ~/.local would otherwise come before the image's packages.
        return {**prefix, "PYTHONNOUSERSITE": "1", **self.variables, **self._own_variables}

    @property
    def _own_variables(self) -> dict[str, str]:
        """The `variables:` of an environment file."""
        variables = {name: value for name, value in self.plan.variables.items() if not is_secret(name, value)}
        return variables | ({"PATH": f"{PREFIX}/bin:{variables['PATH']}"} if "PATH" in variables else {})

    @property
    def _targets(self) -> list[str]:
        """Only the GPUs are named, so that the lock is checked against the image's real libc and Python."""
        tags = dict.fromkeys(gpu_tag(target) or target.platform for target in self.plan.targets)
        return [word for tag in tags for word in ("--target", tag)]

    def _install(self, tool: str, step: Step) -> str:
        words = ["install", "--lock", f"{HOME}/{step.lock}", "--prefix", PREFIX, *self._targets]
        return shlex.join(["sh", f"{tool}/{LAUNCHER}", *words])

    def _doctor(self, tool: str, targets: Sequence[str]) -> str:
        command = shlex.join(["sh", f"{tool}/{LAUNCHER}", "doctor", "--prefix", PREFIX, *targets])
        allowed = f"GPURESOLVE_ALLOW={shlex.quote(' '.join(self.plan.allowed))} " if self.plan.allowed else ""
        return f"{allowed}GPURESOLVE_NO_CACHE=1 {command}"


def _require_plain(text: str, pattern: re.Pattern[str]) -> None:
    if not pattern.fullmatch(text):
        raise BadInput(f"{text!r:.80} cannot be written into a container recipe: it is not a plain name")


def _pairs(values: Mapping[str, str]) -> list[str]:
    escaped = {name: re.sub(r'([\\"$])', r"\\\1", value) for name, value in values.items()}
    return [f'{name}="{value}"' for name, value in escaped.items()]


def _continued(*parts: str) -> str:
    return " \\\n    ".join(parts)
