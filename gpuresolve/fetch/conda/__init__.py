"""Clients for conda channels, on py-rattler."""
