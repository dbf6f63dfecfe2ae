"""Decides what runs on each GPU vendor's machines. A vendor's module here sets `VENDOR` to its `Vendor`."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import load_vendors
from gpuresolve.rules.hardware import majors
from gpuresolve.rules.libraries import Limit
from gpuresolve.rules.loader import Rules

#: A summary of a change to the machines, and the settings that simulate it.
Workaround = tuple[str, dict[str, object]]
#: Ranks one value of a wheel variant's feature on a machine. Lower is better, and None means unsupported.
Ranker = Callable[[str, Target], float | None]


class Vendor:
    """Only `check` has no default."""

    #: The names of the wheel variant providers that the vendor answers for, and their features in order of priority.
    variant_providers: tuple[str, ...] = ()
    variant_features: Mapping[str, Ranker] = {}

    def check(self, build: Build, target: Target, rules: Rules, limits: Sequence[Limit]) -> Iterator[Incompatibility]:
        """Why a build for this vendor's runtime would not run on the target's GPUs and driver."""
        raise NotImplementedError

    def workarounds(
        self, targets: Sequence[Target], rules: Rules, reasons: Sequence[Incompatibility]
    ) -> Iterator[Workaround]:
        """Changes to the machines, such as a newer driver, that may make a refused request work."""
        yield from ()

    def virtual_packages(self, targets: Sequence[Target], runtime: Runtime) -> dict[str, str]:
        """The versions of the conda virtual packages that all the targets have when they use this runtime."""
        return {}

    def variant_release(self, features: Mapping[str, list[str]]) -> tuple[int, ...]:
        """The release of the runtime that a wheel variant was built for, as far as its features tell."""
        return ()


def vendors() -> dict[str, Vendor]:
    return load_vendors(__name__)


def known_runtimes(kind: str, rules: Rules) -> list[Runtime]:
    """The major releases of a vendor's runtime, newest first."""
    return [Runtime(kind, (major,)) for major in sorted(majors(kind, rules), reverse=True)]
