"""Everything that comes from the network or the cache, and the session that shares them within a run."""
