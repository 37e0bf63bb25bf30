"""Confines exec_command with one policy, and a module for each OS sandbox that can enforce it."""
