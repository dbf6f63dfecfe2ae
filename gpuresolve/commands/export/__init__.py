"""Writes a plan in the forms that pip and uv read."""
