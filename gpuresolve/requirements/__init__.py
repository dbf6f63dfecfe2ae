"""Reads what users already have: command lines, requirements files, project files and pip's configuration."""
