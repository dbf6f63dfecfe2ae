"""Turns a request into a plan or a refusal. It never looks at the host."""
