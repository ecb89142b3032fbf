"""The client of a hook worker process. `worker` implements the process and defines the frames."""

import importlib.util
import os
import socket
import subprocess
import sys
from contextlib import AbstractAsyncContextManager

import trio

from hostactors.limits.plugins import PluginLimits
from hostactors.page_plugins.hooks import worker as wire
from hostactors.util.processes import open_child_process
from hostactors.util.workers import Worker
from hostactors_bridge.streams import BufferedReader

#: The time zone for a hook's dates, and the library path that the interpreter may need.
_INHERITED_VARIABLES = ("TZ", "LD_LIBRARY_PATH")


class WorkerLostError(Exception):
    """The process did not start, exited, or sent a frame over `hook_result_bytes_max`."""


class HookWorker(Worker):
    def __init__(self, limits: PluginLimits) -> None:
        super().__init__()
        self._limits = limits

    def open_process(self, child_socket: socket.socket) -> AbstractAsyncContextManager[trio.Process]:
        quickjs = importlib.util.find_spec("_quickjs")
        assert quickjs and quickjs.origin, "quickjs-ng is a dependency"
        arguments = [os.path.dirname(quickjs.origin), str(self._limits.hook_memory_bytes_max)]
        return open_child_process(
            [sys.executable, "-I", "-S", wire.__file__, *arguments],
            stdin=child_socket,
            stdout=subprocess.DEVNULL,
            env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
        )

    async def wait_ready(self) -> None:
        self._reader = BufferedReader(self.stream)
        await self._receive_frame()

    async def send_request(self, kind: bytes, payload: bytes) -> tuple[bytes, bytes]:
        """Send one frame, and return the kind and payload of the reply."""
        try:
            await self.stream.send_all(wire.encode_frame(kind, payload))
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise WorkerLostError("its worker process exited before it replied") from error
        return await self._receive_frame()

    async def _receive_frame(self) -> tuple[bytes, bytes]:
        try:
            header = await self._reader.receive_exactly(wire.HEADER_BYTES)
            size, size_max = int.from_bytes(header[1:]), self._limits.hook_result_bytes_max
            if size > size_max:
                raise WorkerLostError(f"it returned {size} bytes, over the limit of {size_max}")
            return header[:1], await self._reader.receive_exactly(size)
        except trio.EndOfChannel:
            raise WorkerLostError("its worker process exited before it replied") from None
