"""Reads what a checkout and the home say to agents: AGENTS.md files and skills."""
