"""Admits a batch, schedules it and runs one agent loop per session."""
