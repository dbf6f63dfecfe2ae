"""Calls a project's build back end, and turns its failures into error messages."""

import os
import subprocess
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import build
from packaging.requirements import InvalidRequirement, Requirement
from pyproject_hooks import BuildBackendWarning

from gpuresolve.build.results import Results
from gpuresolve.util.errors import BadInput, Cause, Refusal
from gpuresolve.util.files import write_atomically
from gpuresolve.util.reporter import Reporter

LOG_LINES = 20

Kind = Literal["wheel", "editable"]


class Backend:
    def __init__(
        self, title: str, tree: Path, python: Path, work: Path, reporter: Reporter, logs: Results | None
    ) -> None:
        """`python` need not exist until a hook is called. `logs` keeps a failed build's log, if there is a cache."""
        self.title, self._work, self._reporter, self._logs = title, work, reporter, logs
        self._log = work / "build.log"
        #: Environment variables for the hooks. They override this process's.
        self.variables: dict[str, str] = {}
        self._scripts = python.parent
        with self._explaining():
            self._builder = build.ProjectBuilder(tree, str(python), self._run)

    @property
    def requires(self) -> list[Requirement]:
        return self._parsed(self._builder.build_system_requires)

    def further_requires(self, kind: Kind) -> list[Requirement]:
        with self._explaining():
            return self._parsed(self._builder.get_requires_for_build(kind))

    def metadata(self) -> str:
        with self._explaining():
            return Path(self._builder.metadata_path(self._work / "metadata"), "METADATA").read_text(encoding="utf-8")

    def wheel(self, kind: Kind) -> Path:
        """Build the wheel into a folder of its own, and return its path."""
        with self._explaining():
            return Path(self._builder.build(kind, self._work / "wheel"))

    def sdist(self) -> Path:
        with self._explaining():
            return Path(self._builder.build("sdist", self._work / "sdist"))

    def _parsed(self, texts: set[str]) -> list[Requirement]:
        try:
            return [Requirement(text) for text in sorted(texts)]
        except InvalidRequirement as error:
            line = str(error).splitlines()[1].strip()
            raise BadInput(f"{self.title} has an invalid build requirement: {line}") from error

    def _run(self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        # setuptools would otherwise reuse the objects in a folder's build/, which another torch may have left there.
        config = self._work / "setuptools.cfg"
        config.write_text(f"[build]\nbuild_base = {str(self._work / 'build').replace('%', '%%')}\n", encoding="utf-8")
        inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        variables = {"DIST_EXTRA_CONFIG": str(config), **inherited, **self.variables, **(extra_environ or {})}
        variables["PATH"] = os.pathsep.join([str(self._scripts), variables.get("PATH", os.defpath)])
        variables |= {"VIRTUAL_ENV": str(self._scripts.parent), "PYTHONUNBUFFERED": "1"}
        with self._log.open("wb") as log:
            subprocess.run(cmd, cwd=cwd, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)
        self._reporter.detail(self._log.read_text(errors="replace").rstrip())

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                # They are addressed to the project's authors.
                warnings.simplefilter("ignore", BuildBackendWarning)
                yield
        except build.BuildException as error:
            raise BadInput(f"cannot build {self.title}: {error}") from error
        except build.BuildBackendException as error:
            if not isinstance(error.exception, subprocess.CalledProcessError):
                raise Refusal(f"cannot build {self.title}: {error}") from error
            raise Refusal(f"cannot build {self.title}; its log ends:", self._log_end()) from error

    def _log_end(self) -> list[Cause]:
        text = self._log.read_text(errors="replace")
        lines = [line[:300] for line in text.splitlines() if line.strip()]
        # A compiler's complaint is often followed by a long traceback of the tool that called it.
        earlier = [line for line in lines[:-LOG_LINES] if ": error" in line or ": fatal error" in line][:3]
        shown = [*earlier, "..."] if earlier else []
        causes = [Cause("build-log", f"| {line}") for line in (*shown, *lines[-LOG_LINES:])]
        if self._logs:
            kept = self._logs.place("log", self.title).with_suffix(".txt")
            write_atomically(kept, text)
            causes.append(Cause("build-failed", f"The whole log is {kept}"))
        return causes
