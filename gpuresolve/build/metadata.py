"""The metadata of a project that has no wheel: read where the standards allow, and asked of its back end otherwise."""

import sysconfig
from collections.abc import Sequence
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuresolve.build.permission import check_build_allowed
from gpuresolve.fetch.pypi.metadata import Metadata
from gpuresolve.fetch.session import Session
from gpuresolve.model.plan import Artifact, DirectSource
from gpuresolve.model.request import Request
from gpuresolve.requirements.metadata_builder import Origin
from gpuresolve.rules.source_builds import build_inputs, gfx_of, recipe_for, shaping_rules
from gpuresolve.util.redaction import without_credentials

# Most resolves build nothing, so what fetches and builds sources is imported only when it is used.
if TYPE_CHECKING:
    from gpuresolve.build.trees import Source

_NO_REQUEST = Request((), ())


class SourceMetadataBuilder:
    """The `MetadataBuilder` that runs build back ends."""

    def source_metadata(
        self, name: str, source: Origin, request: Request, session: Session, subdirectory: str | None = None
    ) -> tuple[str, Origin]:
        from gpuresolve.build.trees import Source

        if isinstance(source, Artifact) and _can_be_read_in_place(source, request):
            return _of_wheel(source, session), source
        if name and not (isinstance(source, Artifact) and source.filename.endswith(".whl")):
            check_build_allowed(name, without_credentials(source.url), source, session.settings)
        pinned = Source(source, subdirectory, session)
        text = _cached(pinned, session, request, name)
        return text, pinned.origin if isinstance(pinned.origin, type(source)) else source

    def project_metadata(self, source: DirectSource, session: Session) -> str:
        from gpuresolve.build.trees import Source

        return _cached(Source(source, None, session), session)

    def project_name(self, source: DirectSource, session: Session) -> str:
        from gpuresolve.build.declared import declared_name
        from gpuresolve.build.results import Results
        from gpuresolve.build.trees import Source

        pinned = Source(source, None, session)
        with Results(session.cache_dir, session.store).workspace() as work:
            name = declared_name(pinned.tree(work))
        return name or Metadata.parse(_cached(pinned, session)).name


def _cached(source: "Source", session: Session, request: Request = _NO_REQUEST, asked_name: str = "") -> str:
    """If the back end cannot answer without torch, `request` says which torch is wanted or installed."""
    from gpuresolve.build.results import Results

    results, targets = Results(session.cache_dir, session.store), request.targets
    python = targets[0].python_minor if targets else sysconfig.get_python_version()
    conditions = [python, gfx_of(targets), build_inputs(session.rules), shaping_rules(asked_name, session.rules)]
    identity = source.identity()
    if identity and (text := results.get(["metadata", identity, conditions])):
        return str(text)
    text = _read(source, session, request, asked_name)
    # A back end may write into the folder, so its state is taken again.
    if identity := source.identity():
        results.put(["metadata", identity, conditions], text)
    return text


def _read(source: "Source", session: Session, request: Request, asked_name: str) -> str:
    from gpuresolve.build import declared
    from gpuresolve.build.environments import PlannedPackages, python_like
    from gpuresolve.build.project import Project
    from gpuresolve.build.results import Results

    if isinstance(source.origin, Artifact) and source.origin.filename.endswith(".whl"):
        return _of_wheel(source.origin, session)
    with Results(session.cache_dir, session.store).workspace() as work:
        tree, is_sdist = source.tree(work), isinstance(source.origin, Artifact)
        name = declared.declared_name(tree) or ""
        project = Project(name, source.title, tree, work, python_like(request.targets), request.targets, session)
        frameworks, text = project.required_frameworks, None
        if not recipe_for(name, session.rules).gfx_variable:
            text = declared.static_metadata(tree, is_sdist=is_sdist)
        if text is None and frameworks:
            # Asking the back end would download a framework before the plan has chosen one.
            text = declared.likely_metadata(tree, is_sdist=is_sdist)
        if text is None:
            check_build_allowed(asked_name or name, source.title, source.origin, session.settings)
            cost = f", which takes {' and '.join(frameworks)}" if frameworks else ""
            session.reporter.note(f"asking {source.title} for its requirements{cost}")
            planned = project.environment.choose(frameworks, request) if frameworks else PlannedPackages()
            text = project.metadata(planned)
        return declared.with_requirements(text, _undeclared(text, frameworks))


def _undeclared(text: str, frameworks: Sequence[str]) -> list[str]:
    """Return the frameworks that the build uses and the metadata omits. The result needs them to run."""
    requirements = [Requirement(line) for line in Metadata.parse(text).requires] if frameworks else []
    names = {
        canonicalize_name(requirement.name) for requirement in requirements if "extra" not in str(requirement.marker)
    }
    return [name for name in frameworks if name not in names]


def _can_be_read_in_place(file: Artifact, request: Request) -> bool:
    """A wheel by URL may be gigabytes, and is not downloaded just for a hash that nobody is waiting to compare."""
    is_public = file.url.startswith("http") and file.url == without_credentials(file.url)
    return is_public and file.filename.endswith(".whl") and not file.sha256 and not request.hashes


def _of_wheel(wheel: Artifact, session: Session) -> str:
    return session.remote_wheels.metadata_file(wheel).decode(errors="replace")
