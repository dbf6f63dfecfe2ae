"""Runs conda packages' link scripts where the user asked for that, and otherwise says which were skipped."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from rattler import PackageRecord, RepoDataRecord

from gpuresolve.fetch.conda.records import name_of
from gpuresolve.host.conda_activation import activated, script_shell
from gpuresolve.host.environment import SCRIPTS
from gpuresolve.util.errors import Fault
from gpuresolve.util.reporter import Reporter

_LINES_SHOWN = 10


class LinkScripts:
    """The scripts of one change to a prefix."""

    def __init__(self, prefix: Path, reporter: Reporter, *, enabled: bool) -> None:
        self._prefix, self._reporter, self._enabled = prefix, reporter, enabled
        self._skipped: dict[str, list[str]] = {}

    def before_unlinking(self, records: Sequence[RepoDataRecord]) -> None:
        """As in conda, a failure here does not keep a package from being removed."""
        for record in reversed(self._to_run("pre-unlink", records)):
            if failure := self._run("pre-unlink", record):
                self._reporter.warn(failure)

    def after_linking(self, records: Sequence[RepoDataRecord]) -> None:
        """Raises Fault if a script fails."""
        for record in self._to_run("post-link", records):
            if failure := self._run("post-link", record):
                raise Fault(f"the packages of {self._prefix} are left as they were, because {failure}")
        # These run in the package's own folder, and would change the cache for every prefix.
        self._skipped["pre-link"] = [name_of(record) for record in self._with_script("pre-link", records)]

    def report_skipped(self) -> None:
        for action, names in self._skipped.items():
            again = " ".join(f"--reinstall-package {name}" for name in names)
            advice = f"; to run them, add --run-link-scripts {again}" if action == "post-link" else ""
            if names:
                self._reporter.note(f"the {action} scripts of {', '.join(names)} were not run{advice}")

    def _to_run(self, action: str, records: Sequence[RepoDataRecord]) -> list[RepoDataRecord]:
        """Dependencies come first."""
        with_script = {name_of(record): record for record in self._with_script(action, records)}
        if not (with_script and self._enabled):
            self._skipped[action] = sorted(with_script)
            return []
        in_order = (record.name.normalized for record in PackageRecord.sort_topologically(list(records)))
        return [with_script[name] for name in in_order if name in with_script]

    def _with_script(self, action: str, records: Iterable[RepoDataRecord]) -> list[RepoDataRecord]:
        return [record for record in records if self._script(action, record).is_file()]

    def _script(self, action: str, record: RepoDataRecord) -> Path:
        return self._prefix / SCRIPTS / f".{name_of(record)}-{action}.sh"

    def _run(self, action: str, record: RepoDataRecord) -> str | None:
        """Returns the error message if the script fails."""
        prefix, subject = self._prefix, f"the {action} script of {name_of(record)}"
        environ = os.environ | {
            "PATH": os.pathsep.join([str(prefix / SCRIPTS), os.environ.get("PATH", os.defpath)]),
            "PREFIX": str(prefix),
            "ROOT_PREFIX": str(prefix),
            "PKG_NAME": name_of(record),
            "PKG_VERSION": str(record.version),
            "PKG_BUILDNUM": str(record.build_number),
        }
        with self._reporter.progress(f"Running {subject}", None):
            process = subprocess.run(
                [script_shell(), str(self._script(action, record))],
                env=environ | activated(prefix, environ),
                cwd=prefix / SCRIPTS,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
        # Scripts write their messages for the user to this file.
        if (messages := prefix / ".messages.txt").is_file():
            for line in filter(str.strip, messages.read_text(errors="replace").splitlines()):
                self._reporter.note(f"{name_of(record)}: {line}")
            messages.unlink()
        output = " / ".join(process.stdout.decode(errors="replace").splitlines()[-_LINES_SHOWN:])
        if process.returncode:
            return f"{subject} ended with exit code {process.returncode}" + (f": {output:.1000}" if output else "")
        self._reporter.detail(f"{subject}: {output or 'done'}")
        return None
