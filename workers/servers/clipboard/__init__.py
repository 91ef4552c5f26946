"""An MCP server that copies text to the user's clipboard."""
