"""Rules on container base images."""

import re

from packaging.version import Version

from gpuresolve.rules.loader import Section
from gpuresolve.util.dataclass import dataclass


@dataclass(frozen=True)
class ImageRule:
    pattern: str
    source: str
    glibc: Version | None = None
    musl: Version | None = None
    bare: bool = False

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"pattern is not a regular expression: {error}") from error


@dataclass(frozen=True)
class DefaultImage:
    name: str
    source: str


IMAGES = Section("image", ImageRule)
DEFAULT_IMAGES = Section("default_image", DefaultImage)
