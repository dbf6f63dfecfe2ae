"""The back end for wheels and source distributions, on resolvelib."""
