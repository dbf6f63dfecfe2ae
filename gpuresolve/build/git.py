"""Checkouts of git repositories, one for each commit."""

import dataclasses
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from gpuresolve.build.results import Results, publish
from gpuresolve.fetch.cache.store import Store
from gpuresolve.model.plan import DirectSource
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import BadInput, Cause, Fault, Unreachable
from gpuresolve.util.redaction import without_credentials

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Repository:
    def __init__(self, source: DirectSource, store: Store, settings: Settings) -> None:
        self._source, self._settings, self._reporter, self._results = source, settings, store.reporter, Results(store)
        # In an ssh address the user name is no secret, and is needed.
        self._url = without_credentials(source.url) if source.url.startswith("http") else source.url
        self._offline = settings.offline and not source.url.startswith("file:")

    def pinned(self) -> DirectSource:
        """The source with the commit that its branch, tag or short commit names now."""
        revision = self._source.commit or self._source.revision or "HEAD"
        if _COMMIT.fullmatch(revision):
            return dataclasses.replace(self._source, commit=revision)
        key = ["revision", self._url, revision]
        cached = self._results.get(key)
        commit = None if self._offline else self._advertised(revision)
        if commit is None and cached and (self._offline or cached.startswith(revision)):
            commit = cached
        if commit is None and not self._offline and not re.fullmatch("[0-9a-f]{4,}", revision):
            raise self._no_such(revision)
        commit = commit or self._clone(revision)
        self._results.put(key, commit)
        return dataclasses.replace(self._source, commit=commit)

    def checkout(self) -> Path:
        """The cached working tree of a pinned source, with its history, from which some projects take their version."""
        commit = self._source.commit or ""
        return self._place(commit if self._place(commit).is_dir() else self._clone(commit))

    def _place(self, commit: str) -> Path:
        return self._results.place("git", [self._url, commit])

    def _advertised(self, revision: str) -> str | None:
        lines = self._git("ls-remote", "--", self._url, revision, revision + "^{}").splitlines()
        commits = {line.split()[1]: line.split()[0] for line in lines}
        names = (f"refs/tags/{revision}^{{}}", f"refs/tags/{revision}", f"refs/heads/{revision}", revision)
        return next((commits[name] for name in names if name in commits), None)

    def _clone(self, revision: str) -> str:
        if self._offline:
            raise Unreachable(f"{self._url} is not in the cache, and --offline forbids fetching it")
        self._reporter.note(f"cloning {self._url}")
        with self._results.workspace() as work:
            tree = work / "tree"
            self._git("clone", "--quiet", "--no-checkout", "--filter=blob:none", "--", self._url, str(tree))
            commit = self._commit_in(tree, revision)
            if not commit and _COMMIT.fullmatch(revision):
                # A pull request's commit is on no branch, so the clone lacks it.
                self._git("fetch", "--quiet", "origin", revision, cwd=tree, check=False)
                commit = self._commit_in(tree, revision)
            if not commit:
                raise self._no_such(revision)
            self._git("checkout", "--quiet", "--detach", commit, cwd=tree)
            if (tree / ".gitmodules").is_file():
                self._git("submodule", "update", "--quiet", "--init", "--recursive", cwd=tree)
            publish(tree, self._place(commit))
        return commit

    def _commit_in(self, tree: Path, revision: str) -> str:
        return self._git("rev-parse", "--verify", "--quiet", revision + "^{commit}", cwd=tree, check=False).strip()

    def _no_such(self, revision: str) -> BadInput:
        return BadInput(f"{self._url} has no branch, tag or commit named {revision}")

    def _git(self, *arguments: str, cwd: Path | None = None, check: bool = True) -> str:
        if not shutil.which("git"):
            raise BadInput(f"{self._url} is a git repository, and git is not installed")
        process = subprocess.run(
            ["git", *arguments], cwd=cwd, env=self._environment(), stdin=subprocess.DEVNULL, capture_output=True
        )
        if process.returncode and check:
            messages = process.stderr.decode(errors="replace").strip().splitlines()[-5:]
            causes = [Cause("git", without_credentials(line)) for line in messages if line.strip()]
            raise Fault(f"git {arguments[0]} failed for {self._url}", causes)
        return process.stdout.decode(errors="replace")

    def _environment(self) -> dict[str, str]:
        """Pass the settings as environment variables, so that a token is in no command line and no `.git/config`."""
        settings = self._settings
        config = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": str(max(60, round(settings.timeout)))}
        if self._url != self._source.url:
            secret, plain = urlsplit(self._source.url), urlsplit(self._url)
            config[f"url.{secret.scheme}://{secret.netloc}/.insteadOf"] = f"{plain.scheme}://{plain.netloc}/"
        if settings.proxy:
            config["http.proxy"] = settings.proxy
        # Inside a git hook, these would turn the commands on the user's own repository.
        hook_variables = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        variables = {name: value for name, value in os.environ.items() if name not in hook_variables}
        if settings.cert:
            variables["GIT_SSL_CAPATH" if settings.cert.is_dir() else "GIT_SSL_CAINFO"] = str(settings.cert.absolute())
        first = int(variables.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(config.items(), first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return variables | {"GIT_CONFIG_COUNT": str(first + len(config))}
