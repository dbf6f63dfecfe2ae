"""How the readers and the resolver get the metadata of a project that has no wheel.

Building needs the resolver, so neither may import `build`. They are given `build.metadata.SourceMetadataBuilder`.
"""

from typing import Protocol, TypeVar

from gpuresolve.model.plan import Artifact, DirectSource
from gpuresolve.model.request import Request

Origin = TypeVar("Origin", Artifact, DirectSource)


class MetadataBuilder(Protocol):
    def source_metadata(
        self, name: str, source: Origin, request: Request, subdirectory: str | None = None
    ) -> tuple[str, Origin]:
        """Return the METADATA text for the request's targets, and the source with its hash or commit filled in.

        `name` is the name that the requirement gave, since the source itself may claim any.
        """

    def project_metadata(self, source: DirectSource) -> str:
        """Return the METADATA text of a project before any target is known."""

    def project_name(self, source: DirectSource) -> str:
        """Return the name of a project that was given only by path or URL."""
