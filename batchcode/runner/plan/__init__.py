"""Decides for each task of a batch whether it is done, held, refused or runnable. Writes nothing."""
