"""Implements the tools that a model can call, with one module for each family of tools."""
