"""Improves a prompt against known answers, by the method of GEPA (arXiv 2507.19457)."""
