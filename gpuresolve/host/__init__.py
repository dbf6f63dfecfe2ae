"""Everything that looks at this machine: its GPUs, its libraries, its interpreters and its environments."""
