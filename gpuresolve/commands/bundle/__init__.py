"""Bundles: one relocatable folder with everything that an offline install needs."""
