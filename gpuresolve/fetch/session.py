"""For the modules below `commands` that still take a whole session."""

from gpuresolve.commands.session import Session as Session
