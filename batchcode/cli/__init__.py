"""Turns argv into calls of the API, and results into text."""
