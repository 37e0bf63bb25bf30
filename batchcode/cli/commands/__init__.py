"""Has a module for each command, which turns its arguments into a call."""
