"""The MCP server. The official SDK runs inside the host and serves every request.

`tools` exposes the command registry as tools, `call_runner` runs one, and `server` registers both with the
SDK. `stdio` connects the SDK to a `mcp --stdio` relay, and `streamable` to HTTP. The SDK is slow to import,
so this module imports it on a thread when the first client connects.
"""

import importlib
from collections.abc import Callable
from typing import Any

import trio
from msgspec import Struct

from hostactors.commands.registry import Caller
from hostactors.commands.services import Services
from hostactors_bridge.streams import LineStream


class McpRequest(Struct, tag_field="mode", tag="mcp", frozen=True):
    """The options of `mcp --stdio`."""

    token: str
    bot: str = ""
    admin: bool = False
    read_only: bool = False
    timeout_seconds: float | None = None


async def serve_relay(
    services: Services, lines: LineStream, request: McpRequest, authenticate: Callable[[], Caller]
) -> None:
    stdio = await trio.to_thread.run_sync(importlib.import_module, f"{__name__}.stdio")
    await stdio.serve_connection(services, lines, request, authenticate)


class HttpEndpoint:
    """The ASGI application for Streamable HTTP. The caller must authenticate each request first."""

    def __init__(self, services: Services, nursery: trio.Nursery) -> None:
        self._services = services
        self._nursery = nursery
        self._start_lock = trio.Lock()
        self._app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self._app is None:
            async with self._start_lock:
                module = await trio.to_thread.run_sync(importlib.import_module, f"{__name__}.streamable")
                self._app = self._app or await self._nursery.start(
                    module.serve_streamable_http, self._services
                )
        await self._app(scope, receive, send)
