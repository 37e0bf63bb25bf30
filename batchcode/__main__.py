"""Runs the command line for `python -m batchcode`."""

from batchcode.cli.main import run

run()
