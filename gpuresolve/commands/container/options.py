"""The choices that shape an image apart from its packages. A recipe records them, and the next run starts from them."""

import re
from collections.abc import Sequence
from dataclasses import replace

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

    def amended(
        self, user: str | None, system_packages: Sequence[str] | None, cache_mounts: bool | None, pin_base: bool | None
    ) -> "ImageOptions":
        """What is None stays as it is."""
        names = self.system_packages if system_packages is None else " ".join(system_packages).replace(",", " ").split()
        return replace(
            self,
            user=self.user if user is None else user,
            system_packages=tuple(dict.fromkeys(names)),
            cache_mounts=self.cache_mounts if cache_mounts is None else cache_mounts,
            pin_base=self.pin_base if pin_base is None else pin_base,
        )
