"""The MCP client: the tools of other programs, offered as our own."""
