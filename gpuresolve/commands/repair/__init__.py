"""Turns the findings of `doctor` into one solved change of packages, and carries it out."""
