"""Runs an ASGI application on hypercorn. Both the bridge server and the host's HTTP API use it.

Hypercorn's `serve` keeps each connection's stream private, so this module accepts the connections and
passes each to hypercorn's per-connection server. Three guards need the stream:

- Hypercorn shields its writes from cancellation, so a peer that stops reading would block shutdown.
- It continues to buffer a WebSocket message after rejecting it as too large.
- It reports every WebSocket close to the application as 1006, whatever code the peer sent.
"""

import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from quart.wrappers.base import ClientDisconnectedError

log = logging.getLogger(__name__)

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]

#: The first byte of a WebSocket close frame. The status code follows the one-byte length.
_CLOSE_FRAME_PREFIX = b"\x88"
_LINGER_SECONDS = 1


class ClientConnection(trio.abc.Stream):
    """The stream that hypercorn serves. An application finds it in `scope["state"]["connection"]`."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self.socket = stream.socket
        self.send_eof = stream.send_eof
        self.is_websocket = False
        #: The code of the close frame that hypercorn sent. It echoes the peer's code if the peer closed.
        self.close_code: int | None = None
        self._stream = stream

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self.is_websocket and data[:1] == _CLOSE_FRAME_PREFIX:
            self.close_code = int.from_bytes(data[2:4])
        await self._stream.send_all(data)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self.close_code is None:
            return await self._stream.receive_some(max_bytes)
        # Closing with unread input would reset the connection before the peer has read the close frame.
        with trio.move_on_after(_LINGER_SECONDS):
            async for _ in self._stream:
                pass
        return b""

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


async def serve_asgi(app: AsgiApp, listener: socket.socket, *, message_bytes_max: int) -> None:
    """Serve `app` on `listener` until cancelled.

    `message_bytes_max` limits the length of a request body and of a WebSocket message.
    """
    config = Config()
    config.errorlog = logging.getLogger("hypercorn")
    config.include_server_header = False
    config.keep_alive_max_requests = 2**31
    config.keep_alive_timeout = 75
    config.websocket_max_message_size = message_bytes_max
    # If the unread body of a rejected request filled this queue, hypercorn would never close the connection.
    config.max_app_queue_size = 2**31
    wrapped_app, context = ASGIWrapper(_wrap_app(app, message_bytes_max)), WorkerContext(None)

    async def serve_connection(stream: trio.SocketStream) -> None:
        connection: Any = ClientConnection(stream)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_close_when_cancelled, stream)
                await TCPServer(wrapped_app, config, context, {"connection": connection}, connection)
                nursery.cancel_scope.cancel()
        except* Exception:
            log.exception("unhandled exception while serving an HTTP connection")

    await trio.serve_listeners(
        serve_connection, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
    )


async def _close_when_cancelled(stream: trio.SocketStream) -> None:
    async with stream:
        await trio.sleep_forever()


def _wrap_app(app: AsgiApp, body_bytes_max: int) -> AsgiApp:
    """Return `app` with a limit on request bodies, and with WebSocket disconnection as a message."""

    async def handle_scope(scope: Any, receive: Any, send: Any) -> None:
        body_bytes = 0

        async def receive_event() -> Any:
            nonlocal body_bytes
            while (event := await receive())["type"] == "http.request":
                # End the body once it exceeds the limit. Quart buffers all of it before checking its length.
                if body_bytes <= body_bytes_max:
                    body_bytes += len(event.get("body", b""))
                    return event if body_bytes <= body_bytes_max else event | {"more_body": False}
            if event["type"] == "websocket.disconnect":
                # Quart would cancel the handler and drop the messages that it has not read yet.
                return {"type": "websocket.receive", "text": None}
            return event

        async def send_event(event: Any) -> None:
            # Quart cancels the last send of an early error response, which would leave the connection open.
            with trio.CancelScope(shield=True):
                await send(event)

        if scope["type"] == "websocket":
            if scope["http_version"] != "1.1":
                await send({"type": "websocket.close"})
                return
            scope["state"]["connection"].is_websocket = True
        # Quart raises this if the client disconnects just before the response is sent.
        with suppress(ClientDisconnectedError):
            await app(scope, receive_event, send_event)

    return handle_scope
