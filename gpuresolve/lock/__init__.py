"""Reads and writes locks. Ours is a standard pylock.toml, with each build's facts under `[tool.gpuresolve]`."""
