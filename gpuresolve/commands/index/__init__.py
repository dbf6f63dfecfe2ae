"""Builds, checks and shows the variant index."""
