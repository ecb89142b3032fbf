"""Identifies the user that owns the client end of a loopback TCP connection."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

_TCP_STATE_ESTABLISHED = "01"


def is_current_user_connection(client: tuple[str, int], server_port: int) -> bool:
    """Return whether the current user owns the socket at `client` that is connected to `server_port`.

    Only Linux is checked. On macOS the link reaches the browser through a pipe, not a command line.
    """
    if sys.platform != "linux":
        return True
    endpoints = _format_endpoint(*client), _format_endpoint("127.0.0.1", server_port)
    for table_name in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in Path("/proc/net", table_name).read_text().splitlines():
                _, local, remote, state, _, _, _, user_id, *_ = line.split()
                if (
                    local.endswith(endpoints[0])
                    and remote.endswith(endpoints[1])
                    and state == _TCP_STATE_ESTABLISHED
                ):
                    return int(user_id) == os.geteuid()
    return False


def _format_endpoint(address: str, port: int) -> str:
    """Format an endpoint as `/proc/net/tcp` does. It is also the suffix of the IPv4-mapped IPv6 form."""
    return f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"
