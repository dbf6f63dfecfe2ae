"""A requirements file of pins, which pip and uv also take as constraints."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuresolve.commands import planning
from gpuresolve.commands.export.origins import direct_url, installable, local_warnings, one_word, own_indexes
from gpuresolve.commands.session import Session
from gpuresolve.lock.write import is_variant_wheel
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.request import Inputs, Request
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text, write_atomically
from gpuresolve.util.redaction import redact
from gpuresolve.util.urls import as_url, local_path


def resolve_to_pins(request: Request, session: Session, path: Path) -> Plan:
    """As with a lock, the versions that the file already has are kept where they still fit."""
    earlier = _earlier_pins(path, request.inputs)
    plan = planning.solve(request if session.settings.upgrade else replace(request, preferred=earlier), session)
    if not session.settings.dry_run:
        _write_pins(plan, path, session)
    return replace(plan, warnings=(*plan.warnings, *_pin_warnings(plan)))


def _write_pins(plan: Plan, path: Path, session: Session) -> None:
    packages, indexes = installable(plan), own_indexes(plan, session)
    lines = ["# Written by gpuresolve resolve, for:", *(f"#   {target}" for target in plan.targets)]
    lines += [f"# {' '.join(warning.split())}" for warning in _pin_warnings(plan)]
    lines += _index_options(packages, indexes, session)
    # The whole of a vendor's index would shadow other packages in uv, so only the package's own page is named.
    labelled = [package.name for package in packages if package.name in indexes and "+" in package.version]
    lines += [f"--find-links {one_word(indexes[name])}/{name}/{_page(indexes[name], name)}" for name in labelled]
    for package in packages:
        by_url = (
            package.direct or is_variant_wheel(package) or (package.name in indexes and package.name not in labelled)
        )
        lines.append(f"{package.name} @ {direct_url(package)}" if by_url else f"{package.name}=={package.version}")
    write_atomically(path, "\n".join(lines) + "\n")


def _pin_warnings(plan: Plan) -> list[str]:
    advice = "install the pins with --no-deps if the installer finds that they conflict"
    return local_warnings(plan) + (
        [f"overrides chose {', '.join(plan.overridden)}; {advice}"] if plan.overridden else []
    )


def _earlier_pins(path: Path, inputs: Inputs) -> dict[str, Version]:
    """The versions in a file that is about to be replaced. One that holds more than pins is somebody's input."""
    if not path.is_file():
        return {}
    if any(file.exists() and path.samefile(file) for file in (*inputs.files, *inputs.constraints, *inputs.overrides)):
        raise BadInput(f"{path} is also an input; it is left as it is, so name another file")
    versions: dict[str, Version] = {}
    for line in read_text(path).splitlines():
        text = line.partition("#")[0].partition(" --")[0].strip(" \t\\")
        if not text or (text.startswith("--") and not text.startswith(("--requirement", "--constraint"))):
            continue
        try:
            requirement = Requirement(text)
            if not requirement.url:
                versions[canonicalize_name(requirement.name)] = Version(str(requirement.specifier).removeprefix("=="))
        except (InvalidRequirement, InvalidVersion):
            raise BadInput(
                f"{path} holds more than pins; it is left as it is, so move it or name another file"
            ) from None
    return versions


def _index_options(packages: list[Package], own: dict[str, str], session: Session) -> Iterator[str]:
    """Only the sources that the plan draws on."""
    settings = session.settings
    used = {redact(package.index).rstrip("/") for package in packages if package.index and package.name not in own}
    if settings.no_index:
        yield "--no-index"
    elif settings.index_url:
        yield f"--index-url {one_word(redact(settings.index_url))}"
    for index in map(redact, settings.extra_index_url):
        if index.rstrip("/") in used:
            yield f"--extra-index-url {one_word(index)}"
    files = [package.file.url for package in packages if package.file]
    for place in settings.find_links:
        url = place if "://" in place else as_url(place)
        if url.startswith("http") or url.endswith((".html", ".htm")) or any(file.startswith(url) for file in files):
            yield f"--find-links {one_word(redact(url))}"


def _page(index: str, name: str) -> str:
    """On disk, an installer that is given a folder lists its files and does not read its page."""
    folder = local_path(index)
    return "index.html" if folder and (folder / name / "index.html").is_file() else ""
