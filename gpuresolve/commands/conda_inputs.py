"""Reads all that the conda back end needs from files and from conda's and pip's configuration."""

from dataclasses import replace
from functools import partial

from gpuresolve.commands.session import Session
from gpuresolve.host.conda_prefix import read_prefix
from gpuresolve.installer.conda.scanning import scan_installed
from gpuresolve.model.platform import marker_environment
from gpuresolve.model.request import Request
from gpuresolve.model.target import Target
from gpuresolve.requirements.conda_request import CondaRequest
from gpuresolve.requirements.reading import Parsed
from gpuresolve.resolver.conda.backend import CondaBackend
from gpuresolve.resolver.pypi.catalog import CatalogFactory
from gpuresolve.util.errors import BadInput
from gpuresolve.util.reporter import Reporter


def conda_backend(request: Request, session: Session, backend: type[CondaBackend] = CondaBackend) -> CondaBackend:
    prefix = read_prefix(request.prefix, session.rules) if request.prefix else request.conda_prefix
    scans = scan_installed(request.prefix, prefix.records, request.targets, session.inspector())
    request = replace(request, conda_prefix=replace(prefix, scans=scans | session.conda_scans))
    specs = session.read_conda_request(request)
    return backend(specs, partial(session.conda_candidates, specs, request), partial(_read_pip_part, session))


def _read_pip_part(session: Session, conda_request: CondaRequest, target: Target) -> tuple[Parsed, CatalogFactory]:
    markers = marker_environment(target)
    # Without inputs, the reader would warn that no package is named.
    reading = session if conda_request.has_pip_inputs else session.reporting_to(Reporter())
    whole = reading.input_reader.read(conda_request.pip_inputs, markers)
    if whole.lock:
        raise BadInput(f"{whole.lock} is a lock, which is installed as it is: give it to `install --lock`")
    session = session.amended(**whole.settings)
    for file, lines in conda_request.pip_sections.items():
        part = session.input_reader.read_lines(lines, file, markers, conda_request.pip_inputs.overrides)
        session = session.amended(**part.settings)
        whole = Parsed(
            (*whole.requirements, *part.requirements),
            (*whole.constraints, *part.constraints),
            {**whole.direct, **part.direct},
            {**whole.hashes, **part.hashes},
            overrides=whole.overrides,
            notes=(*whole.notes, *part.notes),
            retargeted=(*whole.retargeted, *part.retargeted),
            require_hashes=whole.require_hashes or part.require_hashes,
        )
    if whole.requirements:
        session = session.with_pip_config(session.reporter)
    return whole, session.wheel_catalog
