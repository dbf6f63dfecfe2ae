"""Finds the GPU libraries that a machine already has, so that they can be used in place of downloads."""
