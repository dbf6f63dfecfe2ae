"""`pack`: an environment as one file that works wherever it is mounted or unpacked."""
