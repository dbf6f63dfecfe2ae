"""Decides which ROCm builds run on AMD's GPUs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuresolve.compat.incompatibilities import ArchUnsupported, Incompatibility, NeedsSystemRocm
from gpuresolve.compat.vendors import Ranker, Vendor, Workaround
from gpuresolve.model.build import Build
from gpuresolve.model.target import Target
from gpuresolve.rules.hardware import GFX_GENERIC, GFX_OVERRIDE
from gpuresolve.rules.libraries import Limit
from gpuresolve.rules.loader import Rules


class Rocm(Vendor):
    variant_providers = ("amd-variant-provider", "rocm-bootstrap")
    variant_features: Mapping[str, Ranker] = {
        "rocm_version": lambda value, target: 0 if target.rocm and target.rocm.number == value else None,
        "gfx_arch": lambda value, target: 0 if value.removeprefix("gfx") in target.gfx else None,
    }

    def check(self, build: Build, target: Target, rules: Rules, limits: Sequence[Limit]) -> Iterator[Incompatibility]:
        assert build.runtime
        if any(limit.system_rocm for limit in limits) and not (target.rocm and target.rocm.agrees(build.runtime.line)):
            yield NeedsSystemRocm(build.runtime.line, target.rocm)
        for gfx in target.gfx:
            if build.gfx and not any(gfx_runs(code, gfx, rules) for code in build.gfx):
                covered = dict.fromkeys(code.partition(":")[0].removeprefix("gfx") for code in build.gfx)
                yield ArchUnsupported(f"gfx+{gfx}", f"only gfx+{','.join(covered)}")

    def workarounds(
        self, targets: Sequence[Target], rules: Rules, reasons: Sequence[Incompatibility]
    ) -> Iterator[Workaround]:
        for needed in dict.fromkeys(reason.needed for reason in reasons if isinstance(reason, NeedsSystemRocm)):
            tags = tuple(str(replace(target, rocm=needed)) for target in targets)
            yield f"install {needed.title} on the machine", {"target": tags, "gpu": (), "glibc": None, "rocm": None}
        # HSA_OVERRIDE_GFX_VERSION acts on every GPU of a machine, so they must all be able to run as the same one.
        gpus = {gfx for target in targets for gfx in target.gfx}
        for gfx, override in rules[GFX_OVERRIDE].items():
            if gpus <= {gfx, override.runs_as} and any(reason.blocker == f"gfx+{gfx}" for reason in reasons):
                summary = f"run with HSA_OVERRIDE_GFX_VERSION={override.value} (unofficial)"
                yield summary, {"gpu": (f"gfx{override.runs_as}",)}


VENDOR = Rocm()


def gfx_runs(target_id: str, gfx: str, rules: Rules) -> bool:
    """Whether code for an AMD target ID loads on a device. There is no rule that newer runs older.

    xnack is a mode of the process and off unless asked for, so `xnack+` code alone does not count. sramecc is a
    setting that a tag does not carry, so either value does.
    """
    processor, *features = target_id.split(":")
    generic = rules[GFX_GENERIC].get(processor)
    return "xnack+" not in features and (processor == f"gfx{gfx}" or bool(generic and gfx in generic.members))
