"""Reads what binaries hold and need, without loading or running any of them."""
