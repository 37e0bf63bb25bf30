"""Defines every setting, reads the profiles, and merges them into the settings of one run."""
