"""The back end for conda packages, on py-rattler."""
