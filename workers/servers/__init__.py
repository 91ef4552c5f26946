"""The MCP servers that come with Pipeyard."""
