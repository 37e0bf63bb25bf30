"""Represents a session's history as values, and compiles, edits and compacts it without any I/O."""
