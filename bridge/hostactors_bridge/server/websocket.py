"""The server side of a WebSocket that carries text messages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

import trio
lazy from quart import websocket

from hostactors_bridge.streams import SendQueue
lazy from hostactors_bridge.server.asgi import ClientConnection

_NORMAL_CLOSURE = 1000
_UNSUPPORTED_DATA = 1003
_FLUSH_TIMEOUT_SECONDS = 1


class TextSocket:
    """The WebSocket of the current Quart handler. Async iteration yields its messages until it closes."""

    def __init__(self, connection: ClientConnection) -> None:
        self.connection = connection
        self.send_queue = SendQueue[str]()
        #: The code to close with when the handler returns.
        self.local_close_code = _NORMAL_CLOSURE
        self._is_finished = False

    def send_nowait(self, message: str) -> None:
        self.send_queue.put_nowait(message)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        # `serve_asgi` delivers a disconnection as None.
        message = None if self._is_finished else await websocket.receive()
        if isinstance(message, str):
            return message
        if message is not None:
            self.local_close_code = _UNSUPPORTED_DATA
        self._is_finished = True
        raise StopAsyncIteration


@asynccontextmanager
async def accept_websocket() -> AsyncIterator[TextSocket]:
    """Accept the current WebSocket request. On exit, flush the send queue and close the socket."""
    socket, is_closed = TextSocket(websocket.scope["state"]["connection"]), trio.Event()

    async def write_messages() -> None:
        await socket.send_queue.run_writer(websocket.send)
        await websocket.close(socket.local_close_code)
        is_closed.set()

    await websocket.accept()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_messages)
        yield socket
        socket.send_queue.close()
        with trio.move_on_after(_FLUSH_TIMEOUT_SECONDS):
            await is_closed.wait()
        if not is_closed.is_set():
            await socket.connection.aclose()
