"""The work behind each thing that a user can ask, shared by the command line and the Python API."""
