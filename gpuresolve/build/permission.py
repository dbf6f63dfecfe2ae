"""What `--only-binary` and `--no-binary` allow. Whatever would run a build back end asks here first."""

from packaging.utils import canonicalize_name

from gpuresolve.model.format_control import format_control
from gpuresolve.model.plan import Artifact, DirectSource, Plan
from gpuresolve.model.settings import Settings
from gpuresolve.util.errors import Cause, Refusal


def check_build_allowed(name: str, origin: str, source: Artifact | DirectSource | None, settings: Settings) -> None:
    """`name` is empty for a project that only its build back end can name.

    As in pip and uv, an editable project is always built: no package can require one, so the user chose it.
    """
    is_editable = isinstance(source, DirectSource) and source.editable
    if is_editable or format_control(name, settings) != "only_binary":
        return
    if not name:
        remedy = "If you trust it, ask for it as `NAME @ URL` and add --no-binary NAME."
    elif canonicalize_name(name) in map(canonicalize_name, settings.only_binary):
        remedy = f"If you trust it, take {name} out of --only-binary."
    else:
        remedy = f"If you trust it, add --no-binary {name}."
    raise Refusal(
        f"{name or 'a project'} would have to be built from {origin}, which --only-binary forbids",
        [Cause("source-only", f"Building runs the project's code. {remedy}", name or None)],
    )


def check_plan_builds(plan: Plan, settings: Settings) -> None:
    for package in plan.packages:
        if package.needs_building:
            origin = package.file.filename if package.file else "its source tree"
            check_build_allowed(package.name, origin, package.direct, settings)
