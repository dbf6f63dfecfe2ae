"""What must change for an environment to match a plan."""

import os
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuresolve.host.distributions import recorded_origin
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.request import Installed
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import Refusal
from gpuresolve.util.redaction import redact


@dataclass(frozen=True)
class Changes:
    added: tuple[Package, ...] = ()
    #: Those replaced by one of `added` too.
    removed: tuple[Installed, ...] = ()
    #: The environment itself was made.
    created: bool = False

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.created)


def compare(plan: Plan, own: dict[str, Installed], rules: Rules, reinstall: Collection[str] = ()) -> Changes:
    wanted = {canonicalize_name(package.name): package for package in plan.packages if _is_ours(package)}
    added = {
        name: package
        for name, package in sorted(wanted.items())
        if name not in own or package.name in reinstall or not _is_same(package, own[name], rules)
    }
    leaving = {*added, *(set(map(canonicalize_name, plan.removed)) - set(wanted))}
    removed = tuple(own[name] for name in sorted(leaving) if name in own)
    for installed in removed:
        if installed.fixed:
            raise Refusal(
                f"{installed.name} {installed.version} was installed by conda, and the plan would remove or replace it"
            )
    return Changes(tuple(added.values()), removed)


def direct_url(package: Package) -> bytes | None:
    """The contents of direct_url.json."""
    if (source := package.direct) is None:
        return None
    import json

    from packaging.direct_url import ArchiveInfo, DirectUrl, DirInfo, VcsInfo

    url, place = redact(source.url.removeprefix("git+")), source.subdirectory
    if source.kind == "git":
        commit = source.commit or source.revision or "HEAD"
        vcs = VcsInfo(vcs="git", commit_id=commit, requested_revision=source.revision)
        record = DirectUrl(url=url, subdirectory=place, vcs_info=vcs)
    elif source.kind == "directory":
        record = DirectUrl(url=url, subdirectory=place, dir_info=DirInfo(editable=source.editable or None))
    else:
        # After a build or in a bundle, `file` may be something other than the archive that was named.
        file = package.file
        is_it = file and unquote(urlsplit(url).path).endswith(f"/{file.filename}")
        hashes = {"sha256": file.sha256} if is_it and file and file.sha256 else None
        record = DirectUrl(url=url, subdirectory=place, archive_info=ArchiveInfo(hashes=hashes))
    return json.dumps(record.to_dict(), sort_keys=True).encode()


def _is_ours(package: Package) -> bool:
    """A stand-in for a conda package has a record too, and is conda's to write."""
    return package.source != "conda" and package.record is None and not package.kept


def _is_same(package: Package, present: Installed, rules: Rules) -> bool:
    if present.info is None:
        return False
    if Version(package.version) != present.version:
        # A release asset may have its label in the file's name alone, and not in its metadata.
        installed_from = recorded_origin(present.info)
        return bool(installed_from and package.file and package.file.filename == installed_from[0])
    if package.source == "local":
        return _stand_in_is_there(package, present.info.parent, rules)
    if package.direct and not _holds(present.info / "direct_url.json", direct_url(package) or b""):
        return False
    origin = recorded_origin(present.info)
    if origin is None or package.file is None:
        return True
    if package.file.sha256:
        return package.file.sha256.lower() == origin[1]
    # With no hash to go by, a file that was named outright may have been rebuilt since.
    return package.file.filename == origin[0] and package.direct is None


def _stand_in_is_there(package: Package, site: Path, rules: Rules) -> bool:
    from gpuresolve.host.local.links import stand_in_files

    files, links = stand_in_files(package, rules)
    linked = all(os.path.islink(site / path) and os.readlink(site / path) == to for path, to in links.items())
    return linked and all(_holds(site / path, data) for path, data in files.items())


def _holds(path: Path, data: bytes) -> bool:
    return os.path.isfile(path) and path.read_bytes() == data
