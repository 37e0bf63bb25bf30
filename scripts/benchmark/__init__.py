"""The parts of scripts/bench.py. To add a measurement, add a function to `rows`."""
