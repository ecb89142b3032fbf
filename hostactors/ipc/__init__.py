"""The clients that connect a shell command or `mcp --stdio` to the host.

They only forward bytes. To keep start-up fast, they import only a few standard library modules.
"""
