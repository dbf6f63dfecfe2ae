"""The commands that `gpuresolve.api` calls by this module's name."""

from gpuresolve.commands.explain import explain
from gpuresolve.commands.install import install
from gpuresolve.commands.resolve import resolve

__all__ = ["explain", "install", "resolve"]
