"""Feeds our parsers what no one would write. `make fuzz` runs it."""
