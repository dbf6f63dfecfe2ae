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
    #: This includes the packages that one of `added` replaces.
    removed: tuple[Installed, ...] = ()
    #: Whether the environment itself is new.
    created: bool = False

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.created)


def compare(plan: Plan, own: dict[str, Installed], rules: Rules, reinstall: Collection[str] = ()) -> Changes:
    wanted = {canonicalize_name(package.name): package for package in plan.packages if _is_for_wheel_installer(package)}
    added = {
        name: package
        for name, package in sorted(wanted.items())
        if name not in own or package.name in reinstall or not _is_same(package, own[name], rules)
    }
    to_remove = {*added, *(set(map(canonicalize_name, plan.removed)) - set(wanted))}
    removed = tuple(own[name] for name in sorted(to_remove) if name in own)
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

    url, subdirectory = redact(source.url.removeprefix("git+")), source.subdirectory
    if source.kind == "git":
        commit = source.commit or source.revision or "HEAD"
        vcs = VcsInfo(vcs="git", commit_id=commit, requested_revision=source.revision)
        record = DirectUrl(url=url, subdirectory=subdirectory, vcs_info=vcs)
    elif source.kind == "directory":
        record = DirectUrl(url=url, subdirectory=subdirectory, dir_info=DirInfo(editable=source.editable or None))
    else:
        # After a build or in a bundle, `file` may be something other than the archive that was named.
        file = package.file
        is_named_archive = file and unquote(urlsplit(url).path).endswith(f"/{file.filename}")
        hashes = {"sha256": file.sha256} if is_named_archive and file and file.sha256 else None
        record = DirectUrl(url=url, subdirectory=subdirectory, archive_info=ArchiveInfo(hashes=hashes))
    return json.dumps(record.to_dict(), sort_keys=True).encode()


def _is_for_wheel_installer(package: Package) -> bool:
    """A stand-in for a conda package has a record too, so the conda installer writes it."""
    return package.source != "conda" and package.record is None and not package.kept


def _is_same(package: Package, present: Installed, rules: Rules) -> bool:
    if present.info is None:
        return False
    if Version(package.version) != present.version:
        # A release asset may have its label in the file's name alone, and not in its metadata.
        installed_from = recorded_origin(present.info)
        return bool(installed_from and package.file and package.file.filename == installed_from[0])
    if package.source == "local":
        return _is_stand_in_installed(package, present.info.parent, rules)
    if package.direct and not _has_contents(present.info / "direct_url.json", direct_url(package) or b""):
        return False
    origin = recorded_origin(present.info)
    if origin is None or package.file is None:
        return True
    if package.file.sha256:
        return package.file.sha256.lower() == origin[1]
    # Without a hash, a file that was given by path or URL may have been rebuilt since.
    return package.file.filename == origin[0] and package.direct is None


def _is_stand_in_installed(package: Package, site: Path, rules: Rules) -> bool:
    from gpuresolve.host.local.links import stand_in_files

    files, links = stand_in_files(package, rules)
    linked = all(os.path.islink(site / path) and os.readlink(site / path) == target for path, target in links.items())
    return linked and all(_has_contents(site / path, data) for path, data in files.items())


def _has_contents(path: Path, data: bytes) -> bool:
    return os.path.isfile(path) and path.read_bytes() == data
