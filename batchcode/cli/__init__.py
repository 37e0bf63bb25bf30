"""Turns argv into typed requests and results into text."""
