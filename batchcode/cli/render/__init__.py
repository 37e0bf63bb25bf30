"""Turns results and events into the text that the commands print."""
