"""Reads a user's file as text."""
