"""Links conda packages into a prefix."""
