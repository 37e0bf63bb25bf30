"""Checked settings for the tests that call the providers' room directly."""

from batchcode.home import Home
from batchcode.settings.merge import Resolver
from batchcode.settings.table import Settings


def effective_of(**values):
    settings = Settings(
        {"url": "http://127.0.0.1/chat/completions", "model": "m", "websearch": None, **values}
    )
    return Resolver(Home("/nonexistent")).describe(settings)
