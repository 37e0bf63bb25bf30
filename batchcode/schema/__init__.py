"""Checks JSON values against a JSON Schema."""
