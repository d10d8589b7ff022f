"""The Model Context Protocol server of `cvr mcp`. Importing it loads no graph or model."""
