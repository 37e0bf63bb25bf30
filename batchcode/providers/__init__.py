"""Translates requests and replies to and from each model protocol, with one adapter for each."""
