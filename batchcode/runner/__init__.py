"""Runs one batch: `plan` decides what is left to do, `pool` runs and saves it, and the record keeps it."""
