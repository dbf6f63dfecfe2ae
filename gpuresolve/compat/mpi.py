"""Finds the local MPIs that a set of targets share, and describes them in messages."""

import os
from collections.abc import Sequence

from gpuresolve.model.build import CPU, Runtime
from gpuresolve.model.request import Request
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import LocalLibrary, Target, kinds_in
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.mpi import MPIS, UNKNOWN_VERSION


def shared_mpis(targets: Sequence[Target], rules: Rules) -> list[LocalLibrary]:
    """The MPIs that every target has at the same path, in the order of preference."""
    return [
        library
        for library in targets[0].local
        if library.name in rules[MPIS]
        if all(any(library.files == local.files for local in target.local) for target in targets)
    ]


def may_use_local_mpi(request: Request, settings: Settings) -> bool:
    """A lock for no named target is meant for other machines too, so it relies on this one's MPI only if asked to."""
    is_portable = request.for_lock and not settings.target
    return settings.prefers_local or (settings.local != "never" and not is_portable)


def describe_mpi(library: LocalLibrary, rules: Rules) -> str:
    version = "" if library.version == UNKNOWN_VERSION else f" {library.version}"
    return f"{rules[MPIS][library.name].title}{version} at {library.path}"


def gpu_awareness(library: LocalLibrary) -> str:
    runtime = library.build.runtime
    if runtime is None:
        return "GPU support unknown"
    return "not GPU-aware" if runtime == CPU else f"{runtime.title}-aware"


def launcher_of(library: LocalLibrary) -> str | None:
    return next((file for file in library.files if ".so" not in os.path.basename(file)), None)


def local_mpi_note(binding: str, library: LocalLibrary, targets: Sequence[Target], rules: Rules) -> str:
    """Says which MPI a package will use, whether that knows the targets' GPUs, and how to start its ranks."""
    runtime, kinds = library.build.runtime, kinds_in(targets)
    note = f"{binding} uses the local {describe_mpi(library, rules)}"
    if runtime is None:
        note += ", whose files do not say whether it takes GPU buffers" if kinds else ""
    elif lacking := [Runtime(kind).title for kind in kinds if kind != runtime.kind]:
        note += f", which is not {lacking[0]}-aware, so copy GPU buffers to the host to send them"
    else:
        note += f", which is {gpu_awareness(library)}"
    launcher = launcher_of(library)
    return f"{note}; its launcher is {launcher}" if launcher else note
