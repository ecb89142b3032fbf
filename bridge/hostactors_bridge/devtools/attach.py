"""Connects to the DevTools WebSocket of a browser that was started with a debugging port."""

import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit
lazy import http.client
lazy import urllib.request

import msgspec
import trio
lazy from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    HandshakeError,
    WebSocketConnection,
    open_websocket_url,
)

from hostactors_bridge.devtools.connection import Connection
from hostactors_bridge.errors import RouteError
from hostactors_bridge.limits import Limits
from hostactors_bridge.streams import RECEIVE_BUFFER_BYTES, SendQueue

_FLUSH_TIMEOUT_SECONDS = 1


class _VersionResponse(msgspec.Struct):
    websocket_url: str = msgspec.field(name="webSocketDebuggerUrl")


def get_endpoint(url: str) -> str:
    """Return `url` without its path, query and user info, any of which may hold a secret.

    Raise `RouteError` if it is not an HTTP or WebSocket URL.
    """
    with suppress(ValueError):
        url_parts = urlsplit(url)
        if url_parts.scheme in ("http", "https", "ws", "wss") and url_parts.hostname and url_parts.port != 0:
            return f"{url_parts.scheme}://{url_parts.netloc.rpartition('@')[2]}"
    raise RouteError("--cdp must be a browser's debugging URL, such as http://127.0.0.1:9222.")


@asynccontextmanager
async def attach_browser(url: str, limits: Limits) -> AsyncIterator[tuple[Connection, trio.Event]]:
    """Yield the connection, and an event that is set when it is lost. Raise `RouteError` on failure."""
    send_queue, disconnected = SendQueue[str](), trio.Event()
    connection = Connection(lambda command: send_queue.put_nowait(command.decode()))
    # The timeout is long because a browser may prompt its user before it accepts the connection.
    transport_scope = trio.move_on_after(limits.browser_start_timeout_seconds)
    attempt_finished = trio.Event()

    async def run_transport() -> None:
        try:
            with transport_scope, suppress(OSError, ValueError, HandshakeError):
                async with AsyncExitStack() as stack:
                    websocket = await _open_websocket(stack, url, limits)
                    # Shielded, because a stopping host still sends commands that remove its scripts.
                    transport_scope.relative_deadline, transport_scope.shield = float("inf"), True
                    attempt_finished.set()
                    await _exchange_messages(websocket, connection, send_queue)
        finally:
            disconnected.set()
            attempt_finished.set()
            connection.close()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_transport)
        try:
            await attempt_finished.wait()
            if is_connected := not disconnected.is_set():
                yield connection, disconnected
        finally:
            connection.close()
            send_queue.close()
            transport_scope.relative_deadline = _FLUSH_TIMEOUT_SECONDS
    if not is_connected:
        raise RouteError(
            f"Cannot connect to a browser at {get_endpoint(url)}. Start one with --remote-debugging-port "
            "and a separate --user-data-dir, or run `hostactors serve` without --cdp."
        )


async def _exchange_messages(
    websocket: WebSocketConnection, connection: Connection, send_queue: SendQueue[str]
) -> None:
    """Send and receive messages until the WebSocket closes, or `send_queue` is closed and empty."""

    async def write_messages() -> None:
        with suppress(ConnectionClosed):
            await send_queue.run_writer(websocket.send_message)
            await websocket.aclose()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_messages)
        with suppress(ConnectionClosed):
            while True:
                connection.dispatch_json(await websocket.get_message())
        nursery.cancel_scope.cancel()


async def _open_websocket(stack: AsyncExitStack, url: str, limits: Limits) -> WebSocketConnection:
    async def connect_to(websocket_url: str) -> WebSocketConnection:
        return await stack.enter_async_context(
            open_websocket_url(
                websocket_url, max_message_size=sys.maxsize, receive_buffer_size=RECEIVE_BUFFER_BYTES
            )
        )

    if url.startswith("ws"):
        # The path changes when the browser restarts, so a rejection falls back to discovery.
        with suppress(ConnectionRejected):
            return await connect_to(url)
    base_url = get_endpoint(url).replace("ws", "http", 1) if url.startswith("ws") else url.rstrip("/")
    return await connect_to(
        await trio.to_thread.run_sync(_discover_websocket_url, base_url, limits, abandon_on_cancel=True)
    )


def _discover_websocket_url(base_url: str, limits: Limits) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"{base_url}/json/version", timeout=limits.handshake_timeout_seconds) as response:
            return msgspec.json.decode(response.read(), type=_VersionResponse).websocket_url
    except http.client.HTTPException as error:
        raise OSError("The debugging endpoint did not return an HTTP response.") from error
