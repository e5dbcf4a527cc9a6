"""An MCP server whose tools do plain file I/O on a mount. It holds no policy."""
