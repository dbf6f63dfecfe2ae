"""Acme's code runs only on the architecture that it was built for."""

from gpuresolve.compat.incompatibilities import ArchUnsupported


class Acme:
    def majors(self, rules):
        return {3, 4}

    def check(self, build, target, rules, limits):
        for gpu in target.gpus:
            if gpu.kind == "acme" and build.archs and gpu.value not in build.archs:
                yield ArchUnsupported(str(gpu), f"only npu+{','.join(build.archs)}")

    def workarounds(self, targets, rules, reasons):
        if any(reason.blocker == "npu+31" for reason in reasons):
            yield "run in npu30 mode", {"gpu": ("npu30",)}


VENDOR = Acme()
