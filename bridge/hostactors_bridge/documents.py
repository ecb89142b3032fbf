"""Demultiplexes a document's transport into one link for each script. All three routes use it.

Each script in a document has one session. A line is a session ID followed by one frame, and a batch is a
sequence of lines joined by newlines. The host sends one line at a time. The page spends one credit on each
batch. Credits are piggybacked on the host's lines, so a call needs no extra message. They are withheld while
the host has too many unread frames, so a flooding page buffers its own output.

A protocol violation ends the sessions of that document only.
"""

import logging
import re
from collections import deque
from collections.abc import Sequence
from typing import Protocol

import msgspec
import trio
from msgspec import Struct

from hostactors_bridge.injection import ScriptBuilder
from hostactors_bridge.limits import LIMITS, Limits
from hostactors_bridge.link import Cookie, Identity, LinkClosedError, PageHost, Route, Script
from hostactors_bridge.matching import get_origin, is_allowed_on_origin
from hostactors_bridge.protocol import (
    VERSION,
    Close,
    Frame,
    Hello,
    HostFrame,
    Invoke,
    Message,
    PageFrame,
    Welcome,
)

log = logging.getLogger(__name__)

_SESSION_ID_LENGTH = 32
_SESSION_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
#: One credit for an unsolicited batch, and one for the response to the host's latest line.
_CREDIT_COUNT_MAX = 2

_decode_frame = msgspec.json.Decoder(Hello | PageFrame).decode
_encode_frame = msgspec.json.Encoder().encode


class DocumentLocation(Struct, frozen=True):
    """The origin and frame position of a document, as reported by the browser."""

    origin: str
    top: bool
    route: Route
    profile: str = ""


class DocumentTransport(Protocol):
    """A route's connection to one document."""

    def send_line(self, line: str, *, credit: bool) -> None:
        """Send `line` without blocking. It is empty when the delivery only grants a credit."""

    async def get_cookies(self, url: str) -> Sequence[Cookie]: ...


class LinkRegistry:
    """Maps each active session to its most recent link, on all routes."""

    def __init__(
        self, host: PageHost, channel: str, limits: Limits = LIMITS, own_origins: Sequence[str] = ()
    ) -> None:
        """Create an empty registry.

        `channel` is an unguessable alphanumeric ID of this installation, which prefixes DOM event names. No
        script runs on `own_origins`, whose pages hold the host's credentials. Host patterns ignore ports, so
        a plugin for another local server would otherwise match them.
        """
        self.host = host
        self.limits = limits
        self.script_builder = ScriptBuilder(channel, limits.page, own_origins)
        self.own_origins = own_origins
        self.links: dict[str, PageLink] = {}

    def find_script(self, key: str) -> Script | None:
        return next((script for script in self.host.get_scripts() if script.key == key), None)


class Document:
    """One connection to a document. A reconnection creates a new `Document`, which resumes the sessions."""

    def __init__(
        self, link_registry: LinkRegistry, location: DocumentLocation, transport: DocumentTransport
    ) -> None:
        self.link_registry = link_registry
        self.transport = transport
        self._location = location
        self._links: dict[str, PageLink] = {}
        self._credit_count = 0
        self._unacknowledged_count = 0
        self.is_connected = True

    def offer_credit(self) -> None:
        """Grant a credit if the page has none and the receive buffers are not full."""
        if self.is_connected and not self._credit_count and not self._is_receive_buffer_full():
            self._credit_count = 1
            self.transport.send_line("", credit=True)

    def receive_batch(self, batch: str) -> None:
        if not self.is_connected:
            return
        self._credit_count -= 1
        self._unacknowledged_count = 0
        try:
            self._parse_batch(batch)
        except (ValueError, RecursionError) as error:
            log.warning(
                "protocol violation by a page of %s (%s)", self._location.origin, type(error).__name__
            )
            for link in self._links.values():
                link.close("the page violated the bridge protocol")
            self.end_sessions()
        self.offer_credit()

    def mark_disconnected(self) -> None:
        """Mark the connection as lost. The document may reconnect and resume its sessions."""
        self.is_connected = False
        for link in self._links.values():
            link.mark_disconnected()

    def end_sessions(self) -> None:
        """End the sessions of an unloaded document, except those that a newer connection has resumed."""
        self.is_connected = False
        for link in self._links.values():
            link.end_session()
        self.drop_stale_links()

    def drop_stale_links(self) -> None:
        """Remove ended and superseded links after disconnection, to break their reference cycles."""
        if not self.is_connected:
            self._links = {session_id: link for session_id, link in self._links.items() if link.is_current}

    @property
    def session_ids(self) -> list[str]:
        """The IDs of the sessions that have neither ended nor been resumed by a newer connection."""
        return [session_id for session_id, link in self._links.items() if link.is_current]

    @property
    def is_backlog_full(self) -> bool:
        return self._unacknowledged_count >= self.link_registry.limits.backlog_max

    def send_frame(self, session_id: str, frame: Frame) -> None:
        credit = self._credit_count < _CREDIT_COUNT_MAX and not self._is_receive_buffer_full()
        self._credit_count += credit
        self._unacknowledged_count += 1
        # Raw JSON can contain newlines, but only as white space between tokens.
        line = session_id + _encode_frame(frame).decode().replace("\n", " ").replace("\r", " ")
        self.transport.send_line(line, credit=credit)

    def _is_receive_buffer_full(self) -> bool:
        limits = self.link_registry.limits
        return any(
            len(link.unread_frames) >= limits.unread_frames_max
            or link.unread_chars >= limits.unread_chars_max
            for link in self._links.values()
        )

    def _parse_batch(self, batch: str) -> None:
        lines_max = self.link_registry.limits.page.batch_lines_max
        lines = batch.split("\n", lines_max) if batch else []
        if self._credit_count < 0 or len(lines) > lines_max:
            raise ValueError(f"`batch` was sent without a flow control credit, or exceeds {lines_max} lines.")
        for line in lines:
            session_id, frame = line[:_SESSION_ID_LENGTH], _decode_frame(line[_SESSION_ID_LENGTH:])
            link = self._links.get(session_id)
            if not isinstance(frame, Hello):
                if link is not None:
                    link.enqueue_frame(frame, len(line))
            elif link is None:
                self._handle_hello(session_id, frame)

    def _handle_hello(self, session_id: str, hello: Hello) -> None:
        if not _SESSION_ID_PATTERN.fullmatch(session_id):
            raise ValueError(f"The session ID must be {_SESSION_ID_LENGTH} hexadecimal digits.")
        location, script = self._location, self.link_registry.find_script(hello.script)
        if hello.version != VERSION or script is None:
            self.send_frame(
                session_id, Close("the script key or protocol version is outdated; reload the page")
            )
            return
        url = hello.url if get_origin(hello.url) == location.origin else location.origin + "/"
        identity = Identity(
            session_id,
            script.plugin_id,
            script.script_id,
            script.generation,
            location.origin,
            url,
            location.route,
            location.profile,
        )
        previous_link = self.link_registry.links.get(session_id)
        if not self._is_script_allowed(script) or (
            previous_link is not None and not previous_link.can_resume(script, location)
        ):
            self.send_frame(session_id, Close("the script is not allowed in this document"))
            return
        link = PageLink(self, script.key, identity, hello.user_agent)
        self._links[session_id] = self.link_registry.links[session_id] = link
        if previous_link is not None:
            previous_link.mark_disconnected()
        self.send_frame(session_id, Welcome())
        self.link_registry.host.accept_link(link)

    def _is_script_allowed(self, script: Script) -> bool:
        return (
            script.bridge
            and self._location.origin not in self.link_registry.own_origins
            and is_allowed_on_origin(script, self._location.origin, top=self._location.top)
            and all(link.script_key != script.key for link in self._links.values())
        )


class BackForwardCache:
    """The documents of one tab that may be in the back/forward cache."""

    def __init__(self, limits: Limits) -> None:
        self._documents_max = limits.cached_documents_max
        self._documents: list[Document] = []

    def add_document(self, document: Document) -> None:
        document.mark_disconnected()
        self._documents = [candidate for candidate in (*self._documents, document) if candidate.session_ids]
        if len(self._documents) > self._documents_max:
            self._documents.pop(0).end_sessions()

    def evict_all(self) -> None:
        while self._documents:
            self._documents.pop().end_sessions()


class PageLink:
    """The `Link` implementation of all routes."""

    def __init__(self, document: Document, script_key: str, identity: Identity, user_agent: str) -> None:
        self.identity = identity
        self.user_agent = user_agent
        self.script_key = script_key
        #: Each frame with the length of its line.
        self.unread_frames = deque[tuple[PageFrame, int]]()
        self.unread_chars = 0
        self._document = document
        self._reader = trio.lowlevel.ParkingLot()
        self._is_connected = True
        self._is_ended = False
        self._is_disconnect_reported = False

    async def receive_frame(self) -> PageFrame:
        if self.unread_frames or not self._is_connected:
            await trio.lowlevel.checkpoint()
        while not self.unread_frames:
            if not self._is_connected:
                self._is_disconnect_reported = True
                raise LinkClosedError(session_ended=self._is_ended)
            await self._reader.park()
        frame, char_count = self.unread_frames.popleft()
        self.unread_chars -= char_count
        self._document.offer_credit()
        return frame

    def send_nowait(self, frame: HostFrame) -> bool:
        # Other frames are responses or terminations: their number is bounded, and none may be dropped.
        if not self._is_connected or (self._document.is_backlog_full and isinstance(frame, Invoke | Message)):
            return False
        self._document.send_frame(self.identity.session_id, frame)
        return True

    def close(self, reason: str = "the host ended the session; reload the page") -> None:
        if self._is_connected:
            self._document.send_frame(self.identity.session_id, Close(reason))
        self.unread_frames.clear()
        self.unread_chars = 0
        self._unregister_link()
        self._document.offer_credit()

    async def get_cookies(self, url: str) -> Sequence[Cookie]:
        return await self._document.transport.get_cookies(url) if self._is_connected else ()

    # `Document` calls the following methods.

    @property
    def is_current(self) -> bool:
        return self._document.link_registry.links.get(self.identity.session_id) is self

    def can_resume(self, script: Script, location: DocumentLocation) -> bool:
        return (script.key, location.origin) == (self.script_key, self.identity.origin)

    def enqueue_frame(self, frame: PageFrame, char_count: int) -> None:
        if not self._is_connected:
            return
        self.unread_frames.append((frame, char_count))
        self.unread_chars += char_count
        self._reader.unpark_all()

    def mark_disconnected(self) -> None:
        self._is_connected = False
        self._reader.unpark_all()
        if not self.is_current:
            self._document.drop_stale_links()

    def end_session(self) -> None:
        if self.is_current:
            self._unregister_link()
            if self._is_disconnect_reported:
                self._document.link_registry.host.end_session(self.identity.session_id)

    def _unregister_link(self) -> None:
        if self.is_current:
            self._is_ended = True
            del self._document.link_registry.links[self.identity.session_id]
        self.mark_disconnected()
