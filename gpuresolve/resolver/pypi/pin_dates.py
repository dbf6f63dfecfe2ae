"""When a release came out."""

from contextlib import suppress
from datetime import datetime

from gpuresolve.resolver.pypi.catalog import Release
from gpuresolve.util.timestamps import parse_timestamp


def released(release: Release) -> datetime | None:
    """When its first file was uploaded, if the index says."""
    return moment(min((file.uploaded for file in release.files if file.uploaded), default=None))


def moment(text: str | None) -> datetime | None:
    """None for an upload time that is missing or malformed."""
    with suppress(ValueError):
        return parse_timestamp(text) if text else None
    return None
