"""MCP servers: the relay, logins, catalogs, search and the directory."""
