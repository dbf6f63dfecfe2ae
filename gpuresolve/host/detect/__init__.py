"""Detects a machine's driver, GPUs and platform."""
