"""The GPU vendors. Each is a module that implements `Vendor`, with its spellings in `model.vendors`."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from gpuresolve.compat.incompatibilities import Incompatibility
from gpuresolve.model.build import Build, Runtime
from gpuresolve.model.target import Target
from gpuresolve.model.vendors import load_vendors
from gpuresolve.rules.libraries import Limit
from gpuresolve.rules.loader import Rules


class Vendor(Protocol):
    def majors(self, rules: Rules) -> set[int]:
        """The major releases of the vendor's runtime."""

    def check(self, build: Build, target: Target, rules: Rules, limits: Sequence[Limit]) -> Iterator[Incompatibility]:
        """Why a build for this vendor's runtime would not run on the target's GPUs and driver."""

    def workarounds(
        self, targets: Sequence[Target], rules: Rules, reasons: Sequence[Incompatibility]
    ) -> Iterator[tuple[str, dict[str, object]]]:
        """Changes to the machines that may lift a refusal: a summary of each, and the settings that simulate it."""


#: The key is `Runtime.kind`.
VENDORS: dict[str, Vendor] = load_vendors(__name__)


def known_runtimes(kind: str, rules: Rules) -> list[Runtime]:
    """The major releases of a vendor's runtime, newest first."""
    return [Runtime(kind, (major,)) for major in sorted(VENDORS[kind].majors(rules), reverse=True)]
