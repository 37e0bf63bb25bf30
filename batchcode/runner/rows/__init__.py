"""Runs the rows of a map, each of which is a line in the record and not a session."""
