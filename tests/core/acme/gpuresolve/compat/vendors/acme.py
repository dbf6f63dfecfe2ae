"""Acme's code runs only on the architecture that it was built for."""

from collections.abc import Mapping

from gpuresolve.compat.incompatibilities import ArchUnsupported
from gpuresolve.compat.vendors import Vendor


class Acme(Vendor):
    variant_features: Mapping = {"npu": lambda value, target: 0 if value in (target.get("npu") or ()) else None}

    def check(self, build, target, rules, limits):
        for gpu in target.gpus:
            if gpu.kind == "acme" and build.archs and gpu.value not in build.archs:
                yield ArchUnsupported(str(gpu), f"only npu+{','.join(build.archs)}")

    def workarounds(self, targets, rules, reasons):
        if any(reason.blocker == "npu+31" for reason in reasons):
            yield "run in npu30 mode", {"gpu": ("npu30",)}

    def virtual_packages(self, targets, runtime):
        return {"__acme": min(gpu.value for target in targets for gpu in target.gpus)}


VENDOR = Acme()
