"""The MCP server: a way in for hosts that have no shell."""
