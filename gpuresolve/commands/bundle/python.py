"""A Python from the conda channel, for a node or an image that has none."""

from collections.abc import Mapping

from packaging.version import Version

from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Plan
from gpuresolve.model.request import Inputs, Request
from gpuresolve.model.settings import NO_RUNTIME, Settings
from gpuresolve.model.target import Target
from gpuresolve.util.errors import BadInput

#: Settings about the user's own packages, which must not bear on what is carried beside them.
UNSET = {
    name: getattr(Settings(), name)
    for name in (*NO_RUNTIME, "pre", "allow", "retarget", "exclude_newer", "backend", "no_binary")
}


def python_plan(
    target: Target, session: Session, preferred: Mapping[str, Version], *, instead: tuple[str, ...] = ()
) -> Plan:
    """Solve for the target's Python, or for the conda packages in `instead`."""
    if target.musl:
        raise BadInput(f"conda has no Python for musl+{target.musl}, so none can be carried; use the system's")
    session = session.amended(**UNSET, local="never", python=target.python_minor)
    request = Request(
        (), (target.without_gpus(),), preferred=preferred, for_lock=True, inputs=Inputs(instead or ("python",))
    )
    return session.with_hashes(session.resolve_conda(request))
