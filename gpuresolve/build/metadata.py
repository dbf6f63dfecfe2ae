"""The metadata of a project that has no wheel: read where the standards allow, and asked of its back end otherwise."""

import sysconfig
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuresolve.build.permission import check_build_allowed
from gpuresolve.fetch.pypi.metadata import Metadata
from gpuresolve.fetch.pypi.remote_wheel import RemoteWheels
from gpuresolve.model.plan import Artifact, DirectSource
from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.requirements.metadata_builder import Origin
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.source_builds import build_inputs, gfx_of, recipe_for, shaping_rules
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.requires_dist import is_for_extra, requirement_name

# Most resolves build nothing, so what fetches and builds sources is imported only when it is used.
if TYPE_CHECKING:
    from gpuresolve.build.project import ProjectFactory
    from gpuresolve.build.trees import Source

_NO_REQUEST = Request((), ())


@dataclass(frozen=True)
class SourceMetadataBuilder:
    """The `MetadataBuilder` that runs build back ends."""

    settings: Settings
    rules: Rules
    reporter: Reporter
    wheels: RemoteWheels
    open_project: "ProjectFactory"

    def source_metadata(
        self, name: str, source: Origin, request: Request, subdirectory: str | None = None
    ) -> tuple[str, Origin]:
        if isinstance(source, Artifact) and _can_be_read_in_place(source, request):
            return self._of_wheel(source), source
        if name and not (isinstance(source, Artifact) and source.filename.endswith(".whl")):
            check_build_allowed(name, without_credentials(source.url), source, self.settings)
        pinned = self._pinned(source, subdirectory)
        text = self._cached(pinned, request, name)
        return text, pinned.origin if isinstance(pinned.origin, type(source)) else source

    def project_metadata(self, source: DirectSource) -> str:
        return self._cached(self._pinned(source))

    def project_name(self, source: DirectSource) -> str:
        from gpuresolve.build.declared import declared_name

        pinned = self._pinned(source)
        with pinned.results.workspace() as work:
            name = declared_name(pinned.tree(work))
        return name or Metadata.parse(self._cached(pinned)).name

    def _pinned(self, origin: Artifact | DirectSource, subdirectory: str | None = None) -> "Source":
        from gpuresolve.build.trees import Source

        return Source(origin, subdirectory, self.wheels.store(), self.settings)

    def _cached(self, source: "Source", request: Request = _NO_REQUEST, requested_name: str = "") -> str:
        """If the back end cannot answer without torch, `request` says which torch is wanted or installed."""
        targets = request.targets
        python = targets[0].python_minor if targets else sysconfig.get_python_version()
        conditions = [python, gfx_of(targets), build_inputs(self.rules), shaping_rules(requested_name, self.rules)]
        identity = source.identity()
        if identity and (text := source.results.get(["metadata", identity, conditions])):
            return str(text)
        text = self._read(source, request, requested_name)
        # A back end may write into the folder, so its state is taken again.
        if identity := source.identity():
            source.results.put(["metadata", identity, conditions], text)
        return text

    def _read(self, source: "Source", request: Request, requested_name: str) -> str:
        from gpuresolve.build import declared
        from gpuresolve.build.environments import python_like

        if isinstance(source.origin, Artifact) and source.origin.filename.endswith(".whl"):
            return self._of_wheel(source.origin)
        with source.results.workspace() as work:
            tree, is_sdist = source.tree(work), isinstance(source.origin, Artifact)
            name = declared.declared_name(tree) or ""
            project = self.open_project(name, source.title, tree, work, python_like(request.targets), request.targets)
            frameworks, text = project.required_frameworks, None
            if not recipe_for(name, self.rules).gfx_variable:
                text = declared.static_metadata(tree, is_sdist=is_sdist)
            if text is None and frameworks:
                # Asking the back end would download a framework before the plan has chosen one.
                text = declared.likely_metadata(tree, is_sdist=is_sdist)
            if text is None:
                check_build_allowed(requested_name or name, source.title, source.origin, self.settings)
                cost = f", which takes {' and '.join(frameworks)}" if frameworks else ""
                self.reporter.note(f"asking {source.title} for its requirements{cost}")
                text = project.metadata(project.environment.choose(frameworks, request))
            return declared.with_requirements(text, _undeclared(text, frameworks))

    def _of_wheel(self, wheel: Artifact) -> str:
        return self.wheels.metadata_file(wheel).decode(errors="replace")


def _undeclared(text: str, frameworks: Sequence[str]) -> list[str]:
    """Return the frameworks that the build uses and the metadata omits. The result needs them to run."""
    lines = Metadata.parse(text).requires if frameworks else ()
    names = {requirement_name(line) for line in lines if not is_for_extra(line)}
    return [name for name in frameworks if name not in names]


def _can_be_read_in_place(file: Artifact, request: Request) -> bool:
    """A wheel by URL may be gigabytes, and is not downloaded just for a hash that nobody is waiting to compare."""
    is_public = file.url.startswith("http") and file.url == without_credentials(file.url)
    return is_public and file.filename.endswith(".whl") and not file.sha256 and not request.hashes
