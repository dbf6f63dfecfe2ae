"""What the catalogs of one request and of its ways out have in common, so that each page and file is read once."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from gpuresolve.fetch.pypi.indexes import Indexes
from gpuresolve.model.settings import NO_RUNTIME, Settings
from gpuresolve.util.once import Once


@dataclass
class SharedWork:
    indexes: Indexes
    #: The releases that `indexes` list.
    releases: Once = field(default_factory=Once)
    #: What is known of files. A key holds whatever its result depends on, other than the settings.
    files: Once = field(default_factory=Once)


def sharing_key(settings: Settings, platform: str) -> Hashable:
    """Catalogs with equal keys can share their work."""
    # These settings act only through the request and its targets.
    rest = replace(settings, target=(), gpu=(), driver=None, glibc=None, python=None, **NO_RUNTIME)
    rest = replace(rest, relax=False, retarget=False, write_relaxed=None)
    return "wheels", platform, repr(rest)
