"""The bridge server's endpoints for pages. Each requires the token of the page's origin.

A token is an HMAC of the origin, so it needs no storage and remains valid after a host restart. It
authorizes only one thing: connecting as a document of that origin, with the scripts that match it.
"""

import hmac
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from hostactors_bridge.documents import Document, DocumentLocation, LinkRegistry
from hostactors_bridge.server.events import EventStreamRegistry
from hostactors_bridge.server.listener import BridgeServer, HttpError, get_request
from hostactors_bridge.server.transport import DirectTransport
from hostactors_bridge.server.websocket import accept_websocket

log = logging.getLogger(__name__)

#: The close codes of an unloaded document: the relay's own, and the browser's "going away".
_UNLOADED_CLOSE_CODES = (4000, 1001)


class PageEndpoints:
    def __init__(self, server: BridgeServer, link_registry: LinkRegistry, key: bytes) -> None:
        self.server = server
        self._link_registry = link_registry
        self._key = key
        streams = EventStreamRegistry(link_registry, server)
        self.add_route("WEBSOCKET", "/socket", self._serve_websocket)
        self.add_route("GET", "/events", streams.open_stream)
        self.add_route("POST", "/send", streams.receive_batch)
        self.add_route("POST", "/leave", streams.close_stream)

    def create_token(self, origin: str, *, top: bool) -> str:
        return hmac.new(self._key, f"page {origin} {top}".encode(), "sha256").hexdigest()[:32]

    def add_route(
        self, method: str, path: str, handler: Callable[[DocumentLocation], Awaitable[Any]]
    ) -> None:
        """Register `handler`, which is called with the location that the request's token authenticates."""

        async def handle_request() -> Any:
            return await handler(self._authenticate_request())

        self.server.add_route(method, path, handle_request)

    def _authenticate_request(self) -> DocumentLocation:
        request = get_request()
        origin, token = request.headers.get("Origin", ""), request.args.get("token", "")
        for top in (True, False):
            if hmac.compare_digest(token.encode(), self.create_token(origin, top=top).encode()):
                return DocumentLocation(origin, top, "proxy")
        raise HttpError(403, "The token parameter is missing or does not match the Origin header.")

    async def _serve_websocket(self, location: DocumentLocation) -> None:
        cookie_header = get_request().headers.get("Cookie", "")
        async with accept_websocket() as socket:
            transport = DirectTransport(socket.send_nowait, location.origin, cookie_header)
            document = Document(self._link_registry, location, transport)
            document.offer_credit()
            try:
                async for batch in socket:
                    if socket.send_queue.size > self._link_registry.limits.unsent_bytes_max:
                        log.warning(
                            "disconnected a page of %s that exceeded unsent_bytes_max", location.origin
                        )
                        await socket.connection.aclose()
                        break
                    document.receive_batch(batch)
                    if not document.is_connected:
                        break
            finally:
                document.mark_disconnected()
            if socket.connection.close_code in _UNLOADED_CLOSE_CODES:
                document.end_sessions()
