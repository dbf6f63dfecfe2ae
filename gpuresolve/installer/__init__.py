"""Makes or changes an environment, wholly or not at all."""
