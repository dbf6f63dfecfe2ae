"""The `[tool.uv]` entries that make uv choose a plan's builds."""

import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

import tomli_w

from gpuresolve.commands import planning
from gpuresolve.commands.export.origins import installable, local_warnings, own_indexes
from gpuresolve.commands.session import Session
from gpuresolve.lock.write import platform_marker
from gpuresolve.model.plan import Package, Plan
from gpuresolve.model.request import Inputs
from gpuresolve.rules.libraries import library_of
from gpuresolve.rules.vendor_indexes import VENDORS
from gpuresolve.util.errors import BadInput
from gpuresolve.util.requires_dist import is_for_extra, requirement_name


def resolve_for_uv(inputs: Inputs, session: Session) -> tuple[Plan, str]:
    """Make a plan, and the `[tool.uv]` entries that make uv choose its builds."""
    request, session = planning.make_request(inputs, session, command="resolve --format uv", for_lock=True)
    if session.settings.backend == "conda":
        raise BadInput("uv cannot install conda packages; leave out --format uv, or use --backend pip")
    plan = planning.solve(request, session)
    return replace(plan, warnings=(*plan.warnings, *local_warnings(plan))), _uv_tables(plan, session)


def _uv_tables(plan: Plan, session: Session) -> str:
    """Each entry has a marker for the targets' platform, so that uv goes on choosing for the others."""
    marker, indexes = platform_marker(plan.targets[0]), own_indexes(plan, session)
    packages = [package for package in installable(plan) if not package.direct]
    pinned = [
        package
        for package in packages
        if package.build or package.name in indexes or library_of(package.name, session.rules)
    ]
    names = _index_names(list(dict.fromkeys(indexes.values())), session)
    lines = [f"# For {target}" for target in plan.targets]
    if needed := _to_declare(pinned, indexes, plan, session):
        lines.append(f"# The project has to depend on these itself: uv add {' '.join(needed)}")
    settings = {"constraint-dependencies": [f"{package.name}=={package.version}; {marker}" for package in pinned]}
    settings |= {"override-dependencies": list(plan.overridden)} if plan.overridden else {}
    lines.append(tomli_w.dumps({"tool": {"uv": settings}}))
    if indexes:
        lines.append("[tool.uv.sources]")
        lines += [f'{name} = [{{ index = "{names[url]}", marker = "{marker}" }}]' for name, url in indexes.items()]
        lines.append("")
    lines += [
        "[[tool.uv.index]]\n" + tomli_w.dumps({"name": name, "url": url, "explicit": True})
        for url, name in names.items()
    ]
    return "\n".join(lines)


def _index_names(urls: list[str], session: Session) -> dict[str, str]:
    """Such as `pytorch-cu126`."""
    names: dict[str, str] = {}
    for url in urls:
        mirrors = {key: mirror.rstrip("/") for key, mirror in session.settings.mirrors.items()}
        owners = (key for key, vendor in session.rules[VENDORS].items() if vendor.owns(url, mirrors.get(key)))
        words = dict.fromkeys((next(owners, "index"), urlsplit(url).path.rpartition("/")[2]))
        name = re.sub(r"[^A-Za-z0-9.]+", "-", "-".join(words)).strip("-")
        names[url] = f"{name}-{len(names)}" if name in names.values() else name
    return names


def _to_declare(pinned: list[Package], indexes: dict[str, str], plan: Plan, session: Session) -> list[str]:
    """uv applies sources only to a project's own dependencies, and knows nothing of what our rules add."""
    declared = {name for package in plan.packages for name in _declared(package, session)}
    return [
        package.name
        for package in pinned
        if package.requested or package.name in indexes or package.name not in declared
    ]


def _declared(package: Package, session: Session) -> Iterator[str]:
    if not (package.file and package.file.filename.endswith(".whl")):
        yield from package.dependencies
        return
    for line in session.remote_wheels.metadata(package.file).requires:
        # The extras of a requested package may have been added by a rule.
        if not (package.requested and is_for_extra(line)):
            yield requirement_name(line)
