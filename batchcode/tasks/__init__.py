"""Defines the values that cross rooms: tasks, options, results and events. Nothing here does I/O."""
