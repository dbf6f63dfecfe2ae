"""Finds the compilers that must not be newer than the driver, because the driver has to compile their PTX."""

from collections.abc import Container, Iterable

from gpuresolve.rules.doctor import JITS
from gpuresolve.rules.libraries import LIBRARIES
from gpuresolve.rules.loader import Rules


def driver_jit_compilers(keys: Iterable[str | None], names: Container[str], rules: Rules) -> frozenset[str]:
    """The library keys of those compilers, in an environment with the libraries `keys` and the packages `names`.

    A library does not count beside the package that takes over its GPU work, as numba-cuda does for Numba.
    """
    compilers: set[str] = set()
    for key in filter(None, keys):
        library, jit = rules[LIBRARIES].get(key), rules[JITS].get(key)
        if library and not (jit and jit.replaced_by and jit.replaced_by in names):
            compilers.update(library.driver_jit)
    return frozenset(compilers)
