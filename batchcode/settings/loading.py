"""Imports the code that a row of the tool or protocol table names."""

import functools
from importlib import import_module
from typing import Any


@functools.cache
def load_object(code: str) -> Any:
    """Imports and returns the object that `code` names as MODULE:NAME, as in an entry point."""
    module, _, name = code.partition(":")
    return getattr(import_module(module), name)
