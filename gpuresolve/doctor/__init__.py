"""Finds why an environment will not work on a target, without running anything in it."""
