"""What the catalogs of one request and of its ways out have in common, so that each page and file is read once."""

from dataclasses import dataclass, field, replace

from gpuresolve.fetch.pypi.indexes import Indexes
from gpuresolve.fetch.session import Session
from gpuresolve.model.settings import NO_RUNTIME
from gpuresolve.util.once import Once


@dataclass
class SharedWork:
    indexes: Indexes
    #: The releases that `indexes` list.
    releases: Once = field(default_factory=Once)
    #: What is known of files. A key holds whatever its result depends on, other than the settings.
    files: Once = field(default_factory=Once)


def shared_work(session: Session, platform: str, *, refresh: bool) -> SharedWork:
    """`refresh` asks the indexes again, for the catalogs that are made later too."""
    # These settings act only through the request and its targets.
    rest = replace(session.settings, target=(), gpu=(), driver=None, glibc=None, python=None, **NO_RUNTIME)
    rest = replace(rest, relax=False, retarget=False, write_relaxed=None)
    work = session.shared(("wheels", platform, repr(rest)), lambda: SharedWork(session.indexes(platform)))
    if refresh:
        work.indexes, work.releases = session.indexes(platform, refresh=True), Once()
    return work
