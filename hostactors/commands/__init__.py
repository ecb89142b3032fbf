"""The commands that the shell, MCP, HTTP and the console share.

`registry` lists them, `handlers` implements them, and `dispatch` runs one for a caller.
"""
