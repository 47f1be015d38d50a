"""Putting a plan's interfaces into a sandbox, and taking them out again."""
