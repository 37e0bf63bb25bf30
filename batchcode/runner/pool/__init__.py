"""Runs planned tasks on threads and saves their results."""
