"""A conda and pip resolver and installer that knows GPUs."""

__version__ = "0.1.0"
