"""The choices that shape an image apart from its packages. A recipe records them, and the next run starts from them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput

ROOT = "root"
_USER = re.compile(r"root|[0-9]{1,9}(:[0-9]{1,9})?")
_SYSTEM_PACKAGE = re.compile(r"[A-Za-z0-9][\w.:+=~-]*", re.ASCII)


@dataclass(frozen=True)
class ImageOptions:
    #: `root`, or `UID[:GID]`. Kubernetes can tell that a user is not root only from a number.
    user: str = "1000"
    system_packages: tuple[str, ...] = ()
    cache_mounts: bool = True
    #: Whether the base image's digest is looked up.
    pin_base: bool = False

    def __post_init__(self) -> None:
        if not _USER.fullmatch(self.user):
            raise BadInput(f"{self.user!r:.80} is not a user for an image; give root, a number, or UID:GID")
        for name in self.system_packages:
            if not _SYSTEM_PACKAGE.fullmatch(name):
                raise BadInput(f"{name!r:.80} is not the name of a system package, such as git or libgl1")

    @property
    def ids(self) -> tuple[int, int] | None:
        """The user's and the group's numbers, or None for root."""
        uid, _, gid = ("0" if self.user == ROOT else self.user).partition(":")
        return (int(uid), int(gid or uid)) if int(uid) else None

    def amended(self, system_packages: Sequence[str] | None, **changes: Any) -> "ImageOptions":
        """A copy with these options changed. An option that is None keeps its value."""
        if system_packages is not None:
            changes["system_packages"] = tuple(dict.fromkeys(" ".join(system_packages).replace(",", " ").split()))
        return replace(self, **{name: value for name, value in changes.items() if value is not None})
