"""The dynamic symbols of a shared object."""

from gpuresolve.binary.elf import dynamic_symbols

__all__ = ["dynamic_symbols"]
