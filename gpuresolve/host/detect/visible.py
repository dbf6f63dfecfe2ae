"""The lists of GPUs in CUDA_VISIBLE_DEVICES and its AMD counterparts."""

from collections.abc import Sequence
from dataclasses import replace

from gpuresolve.model.detection import Gpu


def visible_gpus(gpus: Sequence[Gpu], value: str) -> list[Gpu]:
    """The GPUs that a list names, in its order. As in the runtimes, the list ends at its first invalid entry."""
    chosen: list[Gpu] = []
    for entry in (entry.strip().lower() for entry in value.split(",")):
        if entry.isascii() and entry.isdigit() and len(entry) < 9:
            named = list(gpus[int(entry) : int(entry) + 1])
        elif entry.startswith("mig-") and not entry.startswith("mig-gpu-"):
            # An instance's own UUID does not say which GPU it is a part of.
            return list(gpus)
        else:
            uuid = entry.removeprefix("mig-").partition("/")[0]
            named = [gpu for gpu in gpus if uuid.startswith("gpu-") and gpu.uuid.lower().startswith(uuid)]
            if uuid.startswith("gpu-") and not any(gpu.uuid for gpu in gpus):
                return list(gpus)
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


def mark_hidden(gpus: Sequence[Gpu], shown: Sequence[Gpu], variable: str) -> list[Gpu]:
    """All the GPUs, with those that are not `shown` marked as hidden by the variable."""
    return [gpu if gpu in shown or gpu.left_out else replace(gpu, left_out=f"hidden by {variable}") for gpu in gpus]
