"""Keeps scheduled jobs, works out when they are due, and runs them."""
