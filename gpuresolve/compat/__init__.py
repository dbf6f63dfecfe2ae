"""Decides whether a build runs on a target. Both resolvers, locks, local installs and `doctor` ask here."""
