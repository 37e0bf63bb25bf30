"""Implements the Model Context Protocol (MCP) client, which offers other programs' tools to the model."""
