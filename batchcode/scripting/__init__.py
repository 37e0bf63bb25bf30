"""Other ways in: batch scripts, the Python API and evals."""
