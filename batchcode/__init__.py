"""Run many LLM agents in parallel, each in a durable session, and get back just their answers."""

__version__ = "0.4.0"
