"""Invoking a tool, and the tools that Fanfold supplies: skills, MCP servers and `web_request`."""
