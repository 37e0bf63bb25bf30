"""Serves batchcode over MCP, as a way in for hosts that have no shell."""
