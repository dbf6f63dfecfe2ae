"""Why a plan holds the build that it does."""

from dataclasses import asdict, dataclass
from typing import Any

from gpuresolve.model.plan import Package, Plan
from gpuresolve.util.errors import Cause


@dataclass(frozen=True)
class Explanation:
    package: Package
    plan: Plan
    #: Who needs it, and what its build holds, as sentences.
    why: tuple[str, ...]
    #: Why each newer build was not taken, newest first.
    rejected: tuple[Cause, ...]

    def to_json(self) -> dict[str, Any]:
        plan = self.plan.to_json()
        return {
            "ok": True,
            "targets": plan["targets"],
            "runtime": plan["runtime"],
            "package": plan["packages"][self.plan.packages.index(self.package)],
            "why": list(self.why),
            "rejected": list(map(asdict, self.rejected)),
        }


def describe_build(package: Package) -> list[str]:
    """What is known of a package's build, and how."""
    build = package.build
    if build is None or build.runtime is None:
        return []
    held = {"machine code for sm+": build.sass, "PTX for sm+": build.ptx, "code for ": build.gfx}
    parts = [f"{words}{','.join(codes)}" for words, codes in held.items() if codes]
    origin = {
        "measured": "measured",
        "inferred": "inferred from nearby releases",
        "vendor": "from the vendor's documents",
    }
    holding = f", with {' and '.join(parts)}" if parts else ""
    return [f"It is built for {build.runtime.title}{holding} ({origin[build.origin]})."]
