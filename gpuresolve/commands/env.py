"""`env` and `run`: the variables under which programs find an environment and its GPU libraries."""

import os
from collections.abc import Mapping
from pathlib import Path

from gpuresolve.commands.session import Session
from gpuresolve.host.conda_activation import activated
from gpuresolve.host.environment import locate
from gpuresolve.host.local.variables import arch_lists
from gpuresolve.host.targets import choose_targets, names_a_target
from gpuresolve.util.errors import BadInput


def variables_here(session: Session, *, compiles: bool = True, for_module: bool = False) -> dict[str, str]:
    """The variables for the environment and targets that the settings name, or else for this machine.

    A module is loaded by other people, so it takes nothing over from this shell and refers to nobody's cache.
    """
    environment, settings = locate(session.settings), session.settings
    if not environment.exists and settings.prefix:
        raise BadInput(f"{environment.prefix} holds no environment; `gpuresolve install` makes one")
    if not environment.exists:
        session.reporter.note(f"there is no environment at {environment.prefix}; using this machine's libraries alone")
    bare = session.detector.without_local()
    targets = choose_targets(bare) if names_a_target(settings) else (bare.host_target(),)
    if compiles and not arch_lists(targets, session.rules):
        session.reporter.note("no GPU is known, so no arch lists are set; --target or --gpu names one")
    if for_module:
        own = session.amended(no_cache=True).variables(environment, targets, environ={})
        return own | _activated_alone(environment.prefix, own) if environment.is_conda else own
    own = session.variables(environment, targets, compiles=compiles)
    return own | activated(environment.prefix, os.environ | own) if environment.is_conda else own


def _activated_alone(prefix: Path, own: Mapping[str, str]) -> dict[str, str]:
    """Activation scripts need the system's programs, but those folders are not a module's to add."""
    changes = activated(prefix, {**own, "PATH": os.pathsep.join([own.get("PATH", ""), os.defpath])})
    if "PATH" in changes:
        system = os.defpath.split(os.pathsep)
        changes["PATH"] = os.pathsep.join(entry for entry in changes["PATH"].split(os.pathsep) if entry not in system)
    return changes
