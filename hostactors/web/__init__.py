"""The Quart application: the HTTP API, the MCP endpoint and the web console."""
