"""The bridge server's listening socket and its Quart application."""

import importlib
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio
lazy from quart import Response, has_websocket_context, request, websocket
lazy from quart.wrappers import BaseRequestWebsocket
lazy from quart_trio import QuartTrio
lazy from werkzeug.exceptions import HTTPException
lazy from werkzeug.routing import WebsocketMismatch

from hostactors_bridge.errors import RouteError
from hostactors_bridge.limits import Limits
from hostactors_bridge.protocol import VERSION
lazy from hostactors_bridge.server.asgi import serve_asgi

PATH_PREFIX = f"/v{VERSION}"
#: The extension tries this many consecutive ports, starting at the one in its pairing code.
PORT_CANDIDATE_COUNT = 4
#: Below the ephemeral port range of common systems.
_PORT_RANGE = range(20_000, 30_000)


class HttpError(Exception):
    """An error that the server renders as a plain text response with the HTTP code `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BridgeServer:
    """A loopback HTTP server that binds in `bind_port`, and imports Quart at the first connection."""

    def __init__(self, limits: Limits) -> None:
        #: Zero until it listens.
        self.port = 0
        self._limits = limits
        self._routes: list[tuple[str, str, Callable[[], Awaitable[Any]]]] = []
        self._listener_sender, self._listener_receiver = trio.open_memory_channel[socket.socket](1)

    def add_route(self, method: str, path: str, handler: Callable[[], Awaitable[Any]]) -> None:
        """Register a Quart view before the first connection. `method` is an HTTP method or "WEBSOCKET"."""
        self._routes.append((method, PATH_PREFIX + path, handler))

    def bind_port(self, first_port: int) -> None:
        """Bind the first free candidate port, unless already bound. Raise `RouteError` if no port is free."""
        for port in () if self.port else range(first_port, first_port + PORT_CANDIDATE_COUNT):
            with suppress(OSError):
                self._listener_sender.send_nowait(socket.create_server(("127.0.0.1", port)))
                self.port = port
                break
        if not self.port:
            raise RouteError(
                f"Ports {first_port} to {first_port + PORT_CANDIDATE_COUNT - 1}, which the extension and the "
                "proxy use, are all in use. Free one, then run `hostactors stop` and try again."
            )

    async def run(self) -> None:
        with await self._listener_receiver.receive() as listener:
            await import_on_first_connection(listener, "hostactors_bridge.server.asgi")
            async with trio.open_nursery() as self.nursery:
                await serve_asgi(self._create_app(), listener, message_bytes_max=self._limits.batch_bytes_max)

    def _create_app(self) -> QuartTrio:
        app = QuartTrio(__name__, static_folder=None)
        app.config.update(
            MAX_CONTENT_LENGTH=self._limits.batch_bytes_max,
            BODY_TIMEOUT=self._limits.handshake_timeout_seconds,
            RESPONSE_TIMEOUT=None,
        )
        for method, path, handler in self._routes:
            if method == "WEBSOCKET":
                app.add_websocket(path, path, handler)
            else:
                app.add_url_rule(path, path, handler, methods=[method], provide_automatic_options=False)
        app.before_request(self._check_host)
        app.before_websocket(self._check_host)
        app.register_error_handler(HttpError, _render_error)
        app.register_error_handler(HTTPException, _render_error)
        return app

    async def _check_host(self) -> None:
        if get_request().headers.get("Host") != f"127.0.0.1:{self.port}":
            raise HttpError(403, f"The Host header must be 127.0.0.1:{self.port}.")


async def import_on_first_connection(listener: socket.socket, module_name: str) -> Any:
    """Wait until a client connects to `listener`, then import `module_name` on a thread and return it.

    The web stack is slow to import, and a host that serves only the shell and `mcp --stdio` never needs it.
    """
    await trio.lowlevel.wait_readable(listener)
    return await trio.to_thread.run_sync(importlib.import_module, module_name)


def get_request() -> BaseRequestWebsocket:
    """Return the current HTTP or WebSocket request."""
    return websocket if has_websocket_context() else request


def make_response(
    body: Any = "", media_type: str = "text/plain", *, status: int = 200, cache_control: str = "no-store"
) -> Response:
    headers = {"Cache-Control": cache_control, "Connection": "close", "X-Content-Type-Options": "nosniff"}
    return Response(body, status, headers, content_type=f"{media_type}; charset=utf-8")


def pick_random_port() -> int:
    return secrets.choice(_PORT_RANGE)


async def _render_error(error: Exception) -> Response:
    match error:
        case HttpError():
            return make_response(str(error), status=error.status)
        case WebsocketMismatch():
            return make_response("This path requires a WebSocket upgrade.", status=426)
    assert isinstance(error, HTTPException)
    return make_response(
        f"{error.name}. This server uses protocol version {VERSION}.", status=error.code or 400
    )
