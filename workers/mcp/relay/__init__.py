"""The worker that each MCP server has."""
