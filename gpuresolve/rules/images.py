"""Rules on container base images."""

from packaging.version import Version

from gpuresolve.rules.loader import Section, check_patterns
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class ImageRule:
    """The libc of the base images whose names match a regular expression."""

    pattern: str
    source: str
    glibc: Version | None = None
    musl: Version | None = None
    bare: bool = False

    def __post_init__(self) -> None:
        check_patterns(self.pattern)


@dataclass(frozen=True)
class DefaultImage:
    name: str
    source: str


IMAGES = Section("image", ImageRule)
DEFAULT_IMAGES = Section("default_image", DefaultImage)
