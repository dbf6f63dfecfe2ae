"""Clients for package indexes and folders of wheels, and what can be read of a wheel without downloading it."""
