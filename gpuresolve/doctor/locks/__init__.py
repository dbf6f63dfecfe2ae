"""`doctor --lock`: judges a lock, ours or another tool's, without installing it."""
