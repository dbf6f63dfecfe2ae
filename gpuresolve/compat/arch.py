"""Moved to `compat.vendors`."""

from gpuresolve.compat.vendors.cuda import compiler_knows as compiler_knows
