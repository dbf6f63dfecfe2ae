"""Creates or changes an environment atomically."""
