"""Helpers that know nothing about GPUs or packages: errors, files, schemas, the reporter and redaction."""
