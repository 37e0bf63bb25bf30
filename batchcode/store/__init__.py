"""Stores sessions and batch records on disk, under file locks."""
