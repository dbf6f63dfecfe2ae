"""Everything that comes from the network or the cache."""
