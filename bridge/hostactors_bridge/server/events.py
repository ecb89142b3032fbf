"""The server-sent events transport, for pages that cannot open a WebSocket.

A browser allows six connections to an HTTP/1.1 origin, and the site needs some. So only
`Limits.streams_per_origin_max` streams of an origin are *active*, which keeps their response open. Any
other is *paused*: its response ends with a `pause` event, and its `EventSource` reconnects after a delay.
If messages are queued for it by then, it replaces the least recently used active stream.

A response that ends without `pause` may have lost a message, so that disconnects the document.
"""

import math
import secrets
from collections import deque
from collections.abc import AsyncGenerator

import trio
lazy from quart import Response, request

from hostactors_bridge.documents import Document, DocumentLocation, LinkRegistry
from hostactors_bridge.server.listener import BridgeServer, HttpError, make_response
from hostactors_bridge.server.transport import DirectTransport


class _EventStream:
    """One document's stream, which spans several responses."""

    def __init__(self, link_registry: LinkRegistry, location: DocumentLocation, cookie_header: str) -> None:
        self.id = secrets.token_hex(16)
        self.location = location
        self.is_active = False
        self.has_open_response = False
        self.last_used_at = trio.current_time()
        self.queue = deque[bytes]()
        self.queued_bytes = 0
        self.writer = trio.lowlevel.ParkingLot()
        #: Its deadline is when the stream is removed, unless a response opens first.
        self.lifetime = trio.CancelScope(
            deadline=self.last_used_at + link_registry.limits.stream_resume_timeout_seconds
        )
        transport = DirectTransport(self._enqueue_message, location.origin, cookie_header)
        self.document = Document(link_registry, location, transport)
        self.document.offer_credit()

    def pause_stream(self) -> None:
        self.is_active = False
        self.writer.unpark()

    def _enqueue_message(self, message: str) -> None:
        self.queue.append(f"data: {message}\n\n".encode())
        self.queued_bytes += len(self.queue[-1])
        self.last_used_at = trio.current_time()
        self.writer.unpark()


class EventStreamRegistry:
    """The open event streams, and the handlers of the three SSE endpoints."""

    def __init__(self, link_registry: LinkRegistry, server: BridgeServer) -> None:
        self._link_registry = link_registry
        self._server = server
        self._limits = link_registry.limits
        self._streams: dict[str, _EventStream] = {}

    async def open_stream(self, location: DocumentLocation) -> Response:
        """Resume the stream that `Last-Event-ID` names, or create one."""
        if stream_id := request.headers.get("Last-Event-ID"):
            stream = self._get_stream(stream_id, location)
            if stream.has_open_response or not stream.document.is_connected:
                raise HttpError(410, "The stream in Last-Event-ID cannot be resumed. Open a new one.")
        else:
            stream = _EventStream(self._link_registry, location, request.headers.get("Cookie", ""))
            self._streams[stream.id] = stream
            self._server.nursery.start_soon(self._remove_when_expired, stream)
        stream.has_open_response = True
        return make_response(self._generate_events(stream), "text/event-stream")

    async def receive_batch(self, location: DocumentLocation) -> Response:
        stream = self._get_stream(request.args.get("stream", ""), location)
        if stream.queued_bytes > self._limits.unsent_bytes_max:
            stream.document.mark_disconnected()
            message = f"The stream closed with over {self._limits.unsent_bytes_max} bytes unread."
            raise HttpError(410, f"{message} Open a new one.")
        body = await request.get_data(cache=False, as_text=False, parse_form_data=False)
        stream.document.receive_batch(body.decode(errors="replace"))
        return make_response()

    async def close_stream(self, location: DocumentLocation) -> Response:
        stream = self._get_stream(request.args.get("stream", ""), location)
        if request.args.get("cached") == "true":
            stream.document.mark_disconnected()
        else:
            stream.document.end_sessions()
        stream.pause_stream()
        return make_response()

    def _get_stream(self, stream_id: str, location: DocumentLocation) -> _EventStream:
        stream = self._streams.get(stream_id)
        if stream is None or stream.location != location:
            raise HttpError(410, "The `stream` ID is unknown or has expired. Open a new stream.")
        return stream

    async def _generate_events(self, stream: _EventStream) -> AsyncGenerator[bytes]:
        stream.lifetime.deadline = math.inf
        self._activate_stream(stream)
        is_paused = False
        try:
            yield f"id: {stream.id}\nretry: {self._limits.stream_pause_ms}\n\n".encode()
            while stream.queue or stream.is_active:
                if stream.queue:
                    stream.queued_bytes -= len(stream.queue[0])
                    yield stream.queue.popleft()
                else:
                    await stream.writer.park()
            is_paused = True
            yield b"event: pause\ndata:\n\n"
        finally:
            stream.is_active = stream.has_open_response = False
            if not is_paused:
                stream.document.mark_disconnected()
            # A disconnected stream is retained briefly, since its `/leave` request may still arrive.
            retention = (
                self._limits.stream_resume_timeout_seconds
                if is_paused
                else self._limits.handshake_timeout_seconds
            )
            stream.lifetime.deadline = trio.current_time() + retention

    def _activate_stream(self, stream: _EventStream) -> None:
        """Make `stream` active if its origin has a free slot, or by eviction if it has queued messages."""
        origin = stream.location.origin
        active_streams = [
            candidate
            for candidate in self._streams.values()
            if candidate.is_active and candidate.location.origin == origin
        ]
        is_full = len(active_streams) >= self._limits.streams_per_origin_max
        stream.is_active = bool(stream.queue) or not is_full
        if stream.is_active and is_full:
            min(active_streams, key=lambda candidate: candidate.last_used_at).pause_stream()

    async def _remove_when_expired(self, stream: _EventStream) -> None:
        try:
            with stream.lifetime:
                await trio.sleep_forever()
        finally:
            stream.document.mark_disconnected()
            del self._streams[stream.id]
