"""The server that `mcp --stdio --session-file` uses while there is no host. It only lists the tools."""

import socket
import threading
from typing import Any

import trio
from mcp.server.stdio import stdio_server

from hostactors.limits.calls import CALL_LIMITS
from hostactors.mcp_server.server import create_listing_server
from hostactors.mcp_server.stdio import StdioAdapter
from hostactors.mcp_server.tools import HostToolList
from hostactors_bridge.streams import LineStream


def start_offline_server(read_only: bool) -> socket.socket:
    """Serve one relay connection on a thread, and return the relay's socket."""
    relay_socket, server_socket = socket.socketpair()
    threading.Thread(target=trio.run, args=(_serve_relay, server_socket, read_only), daemon=True).start()
    return relay_socket


async def _serve_relay(server_socket: socket.socket, read_only: bool) -> None:
    async with trio.SocketStream(trio.socket.from_stdlib_socket(server_socket)) as stream:
        lines = LineStream(stream)
        await lines.send_line(b"%d" % CALL_LIMITS.request_bytes_max)
        server = create_listing_server(HostToolList(read_only=read_only))
        adapter: Any = StdioAdapter(lines, CALL_LIMITS.request_bytes_max)
        async with stdio_server(adapter, adapter) as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())
