"""Decides whether a package's incompatibilities reject it or only give a warning.

The fit rule says what is wrong with a build, and `Policy` says what follows from that. Both solvers, locks, local
libraries and `doctor` ask it, so a package that one of them takes is not refused by another.
"""

import enum
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from gpuresolve.compat.incompatibilities import Incompatibility, Waivable
from gpuresolve.rules.conda import library_keys
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules
from gpuresolve.util.dataclass import dataclass

_CAUSE_ORDER = {"arch-unsupported": 0, "driver-too-old": 1}


class Waiver(enum.Enum):
    """Why an incompatible package gives only a warning."""

    #: `--allow` names it or its library.
    ALLOWED = enum.auto()
    #: It is a dependency or an extension of an allowed package, which would be of no use without it.
    INHERITED = enum.auto()
    #: Nothing that the user asked for is known to use it.
    UNUSED = enum.auto()
    #: The environment loses only one feature.
    OPTIONAL = enum.auto()
    #: The package loses its GPU code, and works on the CPU.
    RUNS_ON_CPU = enum.auto()


@dataclass(frozen=True)
class Decision:
    """With no incompatibilities the package is accepted. With some it is rejected, unless there is a `waiver`."""

    incompatibilities: tuple[Incompatibility, ...] = ()
    waiver: Waiver | None = None
    #: The feature that an optional package serves.
    feature: str | None = None
    #: The loss is not worth a warning.
    quiet: bool = False

    @property
    def is_rejected(self) -> bool:
        return bool(self.incompatibilities) and self.waiver is None

    @property
    def needs_allow(self) -> bool:
        """Whether a plan must list the package as allowed, for its lock and `doctor` to reach this decision too."""
        return self.waiver not in (None, Waiver.OPTIONAL, Waiver.RUNS_ON_CPU)

    def warnings(self, subject: str) -> list[str]:
        """A sentence for each waived incompatibility of `subject`, such as `torch 2.7.1`."""
        if self.quiet:
            return []
        if self.waiver in (Waiver.ALLOWED, Waiver.INHERITED):
            suffix = "; --allow lets it through"
        elif self.waiver is Waiver.RUNS_ON_CPU:
            # One sentence is enough, and the GPU is the cause that no other choice would remove.
            reason = min(self.incompatibilities, key=lambda reason: _CAUSE_ORDER.get(reason.code, len(_CAUSE_ORDER)))
            return [f"{reason.about(subject)}; it will run on the CPU only"]
        else:
            suffix = f"; it serves only {self.feature}" if self.feature else ""
        return [reason.about(subject) + suffix for reason in self.incompatibilities] if self.waiver else []


class Policy:
    def __init__(self, rules: Rules, allow: Iterable[str] = ()) -> None:
        """`allow` holds the names of packages and libraries from `--allow` or from a lock, in any spelling."""
        self._libraries = rules[LIBRARIES]
        self._allowed: set[str] = set(map(canonicalize_name, allow))
        if self._allowed:
            # conda splits a library into packages that only work together, such as pytorch and libtorch.
            conda_names = library_keys(rules).items()
            self._allowed |= {key for name, key in conda_names if canonicalize_name(name) in self._allowed}

    def allows(self, name: str, key: str | None = None) -> bool:
        """Whether `--allow` names the package, or `key`, the library that it belongs to."""
        return canonicalize_name(name) in self._allowed or key in self._allowed

    def decide(
        self,
        name: str,
        key: str | None,
        incompatibilities: Iterable[Incompatibility],
        *,
        requested: bool = False,
        required_by_allowed: bool = False,
        unused: bool = False,
        runs_on_cpu: bool = False,
    ) -> Decision:
        """The decision on the package `name` of the library `key`. A rejection holds all of its incompatibilities.

        `requested` says that the user asked for it by name, and `required_by_allowed` that an allowed package depends
        on it. `unused` is for an installed package that nothing asked for is known to use. `runs_on_cpu` is the
        answer of `gpu_use.gpu_is_optional`.
        """
        reasons = tuple(dict.fromkeys(incompatibilities))
        if not reasons:
            return Decision()
        library = self._libraries.get(key or "")
        feature = library.optional if library else None
        waivable = min(reason.waivable for reason in reasons)
        if waivable >= Waivable.WITH_ALLOW and self.allows(name, key):
            return Decision(reasons, Waiver.ALLOWED)
        if runs_on_cpu and all(reason.is_about_gpu for reason in reasons):
            return Decision(reasons, Waiver.RUNS_ON_CPU)
        if not requested and feature and waivable >= Waivable.IF_OPTIONAL:
            return Decision(reasons, Waiver.OPTIONAL, feature, quiet=bool(library and library.quiet))
        if waivable >= Waivable.WITH_ALLOW and (required_by_allowed or (library and library.follows in self._allowed)):
            return Decision(reasons, Waiver.INHERITED)
        if unused:
            return Decision(reasons, Waiver.UNUSED, feature)
        return Decision(reasons)
