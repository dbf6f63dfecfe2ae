"""Container build contexts: a recipe, the lock, and gpuresolve itself to install it."""
