"""What a file needs and holds: from the index, else by reading it, else from its nearest known release."""

from packaging.version import Version

from gpuresolve.binary.build_facts import Subject
from gpuresolve.fetch.library_builds import LibraryBuild, build_of_file, completed
from gpuresolve.fetch.probes import probe_installed
from gpuresolve.fetch.session import Session
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.plan import Artifact
from gpuresolve.model.request import Installed


def facts_of_file(name: str, version: Version, file: Artifact | None, platform: str, session: Session) -> LibraryBuild:
    """Of a package that neither a rule nor the index knows, only a label such as `+cu118` tells anything."""
    subject = Subject.of_release(name, version, platform, session.rules)
    sha256, size = (file.sha256, file.size) if file else (None, None)
    known = session.index.find(name, version, platform, sha256=sha256, size=size, by_name=file is None)
    if known and (known.origin != "vendor" or not _has_rule(subject)):
        return LibraryBuild(known)
    return build_of_file(subject, version, file, known, session) if _has_rule(subject) else _from_label(version)


def facts_of_installed(installed: Installed, platform: str, session: Session) -> LibraryBuild:
    name, version = installed.name, installed.version
    subject = Subject.of_release(name, version, platform, session.rules)
    if installed.build or not _has_rule(subject):
        return LibraryBuild(installed.build) if installed.build else _from_label(version)
    probed = probe_installed(installed.info, name, version, platform, session) if installed.info else None
    return completed(probed, subject, version, session.index)


def _has_rule(subject: Subject) -> bool:
    return bool(subject.library and subject.library.distributions[subject.name] != "none")


def _from_label(version: Version) -> LibraryBuild:
    runtime = Runtime.from_label(version.local)
    return LibraryBuild(Build(runtime, origin="inferred") if runtime else None)
