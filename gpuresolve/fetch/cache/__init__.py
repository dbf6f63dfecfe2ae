"""The cache of downloaded files and unpacked wheels, keyed by SHA-256 and safe to share between jobs."""
