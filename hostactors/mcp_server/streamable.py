"""The Streamable HTTP transport, with a limit on idle sessions.

HTTP cannot distinguish a dead client from an idle one, so the SDK retains each session for 30 minutes and
rejects new clients once it has 10,000. This module evicts the least recently used idle session instead,
with the DELETE request that its client would send. A client whose session was evicted gets status 404,
which makes it initialize a new one.
"""

from collections import Counter
from typing import Any

import trio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from hostactors.commands.services import Services
from hostactors.limits.interfaces import INTERFACE_LIMITS
from hostactors.mcp_server.call_runner import ToolCallRunner
from hostactors.mcp_server.server import create_server
from hostactors.mcp_server.tools import HostTools
from hostactors_bridge.server.asgi import AsgiApp

_SESSION_ID_HEADER = b"mcp-session-id"


async def serve_streamable_http(services: Services, *, task_status: trio.TaskStatus[AsgiApp]) -> None:
    """Run the SDK's session manager, and pass its ASGI application to `task_status`."""
    server = create_server(ToolCallRunner(services, HostTools(services, read_only=False)))
    manager = StreamableHTTPSessionManager(server, max_request_body_size=services.limits.request_bytes_max)
    async with manager.run():
        task_status.started(_IdleSessionLimiter(manager.handle_request, INTERFACE_LIMITS.idle_sessions_max))
        await trio.sleep_forever()


class _IdleSessionLimiter:
    """ASGI middleware. A session is idle when it has no open request or event stream."""

    def __init__(self, app: AsgiApp, idle_sessions_max: int) -> None:
        self._app = app
        self._idle_sessions_max = idle_sessions_max
        self._open_request_counts = Counter[bytes]()
        #: The scope of each idle session's latest request, least recently used first.
        self._idle_scopes: dict[bytes, Any] = {}

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        session_id = dict(scope["headers"]).get(_SESSION_ID_HEADER, b"")
        self._idle_scopes.pop(session_id, None)
        self._open_request_counts[session_id] += 1
        response_session_id = b""

        async def send_event(event: Any) -> None:
            nonlocal response_session_id
            if event["type"] == "http.response.start":
                response_session_id = dict(event.get("headers", ())).get(_SESSION_ID_HEADER, b"")
            await send(event)

        try:
            await self._app(scope, receive, send_event)
        finally:
            self._open_request_counts -= Counter([session_id])
            session_id = response_session_id or session_id
            if session_id and session_id not in self._open_request_counts and scope["method"] != "DELETE":
                self._idle_scopes[session_id] = scope
        while len(self._idle_scopes) > self._idle_sessions_max:
            await self._evict_session(next(iter(self._idle_scopes)))

    async def _evict_session(self, session_id: bytes) -> None:
        request = {"method": "DELETE", "headers": [(_SESSION_ID_HEADER, session_id)]}
        await self._app(self._idle_scopes.pop(session_id) | request, _receive_empty_body, _discard_event)


async def _receive_empty_body() -> dict[str, str]:
    return {"type": "http.request"}


async def _discard_event(event: object) -> None:
    pass
