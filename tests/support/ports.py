"""Port reservation for servers that need their port in advance or restart on the same port."""

import atexit
import socket
from contextlib import ExitStack, suppress

from hostactors_bridge.server.listener import PORT_CANDIDATE_COUNT

#: Below the hosts' and the kernel's port ranges. Binding the first port of a block locks the block.
_BLOCKS = range(10_000, 19_000, 1 + PORT_CANDIDATE_COUNT)


def reserve_port():
    """Reserve `PORT_CANDIDATE_COUNT` consecutive ports until this process exits, and return the first."""
    for lock_port in _BLOCKS:
        with suppress(OSError), ExitStack() as stack:
            stack.enter_context(socket.socket()).bind(("127.0.0.1", lock_port))
            for port in range(lock_port + 1, lock_port + _BLOCKS.step):
                socket.create_server(("127.0.0.1", port)).close()
            atexit.register(stack.pop_all().close)
            return lock_port + 1
    raise OSError(f"No free block of ports between {_BLOCKS.start} and {_BLOCKS.stop}.")
