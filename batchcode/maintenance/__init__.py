"""Installs, uninstalls and checks batchcode for the install, self-check and doctor commands."""
