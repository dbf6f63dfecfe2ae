"""Loaded before the tests import anything."""

import sys

# Many images set PYTHONDONTWRITEBYTECODE. Each of the tests' subprocesses would then compile gpuresolve and its
# dependencies again, which takes longer than most tests do.
sys.dont_write_bytecode = False
