"""Writes a plan in the forms that pip, uv and conda read."""
