"""Scores profiles on a suite of cases, and compares the scores with a baseline."""
