"""Why a plan holds the build that it does."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Runtime
from gpuresolve.model.plan import Package, Plan
from gpuresolve.resolver.wording import Exclusion, Requirer, sentences
from gpuresolve.util.dataclass import dataclass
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


@dataclass(frozen=True)
class Outranked(Incompatibility):
    """Marks a build that would run on the targets, but that the rest of the plan rules out."""

    code = "conflict"
    predicate_template = "{predicate}"
    predicate: str = "conflict with the rest of the request"


class Blocker(NamedTuple):
    """A dependency of a newer build that the plan does not meet."""

    name: str
    requirement: str
    #: The version of it that the plan has, if any.
    planned: object
    #: No release that meets the requirement runs on the targets.
    cannot_run: bool


@dataclass(frozen=True)
class Choice:
    """How a back end came to choose one package."""

    package: Package
    requirers: Sequence[Requirer]
    #: The installed version was preferred to newer ones.
    kept: bool
    #: Why each newer build was not chosen.
    exclusions: Sequence[Exclusion] = ()

    def why_not(
        self, candidate: object, runtime: Runtime | None, others: Iterable[Blocker | Incompatibility]
    ) -> Incompatibility:
        """Why a candidate that the targets could run was not chosen. `others` are the back end's own reasons."""
        chosen = self.package.runtime
        if runtime and chosen and not runtime.agrees(chosen.line):
            best = f"the request as a whole does best on {chosen.line.title}"
            return Outranked(f"are built for {runtime.line.title}, and {best}")
        for requirer in self.requirers:
            if not requirer.accepts(candidate):
                return Outranked(f"are ruled out, as {requirer.who} asked for {requirer.requirement}")
        if self.package.local:
            return Outranked("are passed over for the local library")
        if self.kept:
            return Outranked("are not needed, since what is installed fits (--upgrade takes the newest)")
        cause = next(iter(others), Outranked())
        if not isinstance(cause, Blocker):
            return cause
        if cause.cannot_run:
            return Outranked(f"need a build of {cause.name} that does not fit the target")
        return Outranked(f"need another {cause.name} than the plan's {cause.planned}")

    def explanation(self, plan: Plan) -> Explanation:
        why = [*dict.fromkeys(map(str, self.requirers)), *(["It is installed already."] if self.package.kept else [])]
        return Explanation(
            self.package, plan, (*why, *_describe_build(self.package)), tuple(sentences(self.exclusions))
        )


def _describe_build(package: Package) -> list[str]:
    """What is known of a package's build, and how."""
    build = package.build
    if build is None or build.runtime is None:
        return []
    held = {"machine code for sm+": build.sass, "PTX for sm+": build.ptx, "code for ": build.gfx + build.archs}
    parts = [f"{words}{','.join(codes)}" for words, codes in held.items() if codes]
    origin = {
        "measured": "measured",
        "inferred": "inferred from nearby releases",
        "vendor": "from the vendor's documents",
    }
    holding = f", with {' and '.join(parts)}" if parts else ""
    return [f"It is built for {build.runtime.title}{holding} ({origin[build.origin]})."]
