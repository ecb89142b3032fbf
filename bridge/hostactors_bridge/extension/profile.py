"""The connection of one browser profile, which multiplexes all of its documents.

A message that starts with `{` is a JSON control message. Any other consists of a document ID, a space and
that document's payload, which is forwarded without being parsed twice.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import trio
from msgspec import Raw, Struct

from hostactors_bridge.cookies import StoredCookie, filter_by_same_site
from hostactors_bridge.documents import BackForwardCache, Document, DocumentLocation, LinkRegistry
from hostactors_bridge.errors import RouteError
from hostactors_bridge.extension.user_scripts import build_registrations
from hostactors_bridge.injection import encode_literal
from hostactors_bridge.link import Cookie
from hostactors_bridge.protocol import NULL, Frame
from hostactors_bridge.server.transport import encode_delivery
from hostactors_bridge.server.websocket import TextSocket


class KeepAlive(Frame, tag="alive", frozen=True):
    """A message sent on connection, and then periodically to keep the service worker running."""

    allows_user_scripts: bool
    #: The hash of the extension's files, which detects an outdated installation.
    build: str


class DocumentOpened(Frame, tag="opened", frozen=True):
    document: int
    tab: int
    origin: str
    top: bool


class DocumentUnloaded(Frame, tag="left", frozen=True):
    document: int
    cached: bool


class TabClosed(Frame, frozen=True):
    tab: int


class RpcResponse(Frame, tag="answer", frozen=True):
    id: int
    value: Raw = NULL
    error: str = ""


class _CookieList(Struct):
    cookies: list[StoredCookie]
    site: str


_decode_control_message = msgspec.json.Decoder(
    KeepAlive | DocumentOpened | DocumentUnloaded | TabClosed | RpcResponse
).decode


class Profile:
    def __init__(
        self, label: str, socket: TextSocket, link_registry: LinkRegistry, on_change: Callable[[], None]
    ) -> None:
        self.label = label
        self.socket = socket
        self.keep_alive: KeepAlive | None = None
        #: Whether the browser has the host's current scripts.
        self.is_synced = False
        self.sync_error = ""
        self.cancel_scope = trio.CancelScope()
        self._link_registry = link_registry
        self._limits = link_registry.limits
        self._on_change = on_change
        self._documents: dict[int, tuple[int, Document]] = {}
        self._caches_by_tab: dict[int, BackForwardCache] = {}
        self._request_ids = itertools.count(1)
        self._pending_requests: dict[int, trio.MemorySendChannel[RpcResponse]] = {}
        self._sync_requested = trio.Event()

    async def run(self) -> None:
        self.socket.send_nowait(encode_literal({"type": "welcome", "profile": self.label}))
        try:
            with self.cancel_scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._run_sync_loop)
                    async for message in self.socket:
                        self._handle_message(message)
                    nursery.cancel_scope.cancel()
        finally:
            for _, document in self._documents.values():
                document.mark_disconnected()

    def on_scripts_changed(self) -> None:
        self.is_synced = False
        self._sync_requested.set()

    async def call_extension(self, method: str, result_type: Any = Any, **arguments: object) -> Any:
        request_id = next(self._request_ids)
        self._pending_requests[request_id], response_receiver = trio.open_memory_channel[RpcResponse](1)
        self.socket.send_nowait(encode_literal({"type": method, "id": request_id, **arguments}))
        response = RpcResponse(request_id, error=f"the extension's {method} request timed out")
        try:
            with trio.move_on_after(self._limits.browser_reply_timeout_seconds):
                response = await response_receiver.receive()
        finally:
            self._pending_requests.pop(request_id, None)
        if response.error:
            raise RouteError(response.error)
        return msgspec.json.decode(response.value, type=result_type)

    def _handle_message(self, message: str) -> None:
        if not message.startswith("{"):
            id_text, _, batch = message.partition(" ")
            if entry := self._documents.get(int(id_text)):
                entry[1].receive_batch(batch)
            return
        match _decode_control_message(message):
            case KeepAlive() as keep_alive:
                self.socket.send_nowait('{"type":"alive"}')
                if keep_alive != self.keep_alive:
                    self.keep_alive = keep_alive
                    self.on_scripts_changed()
                    self._on_change()
            case DocumentOpened(document_id, tab, origin, top):
                location = DocumentLocation(origin, top, "extension", self.label)
                document = Document(self._link_registry, location, _PortTransport(self, document_id))
                self._documents[document_id] = (tab, document)
                document.offer_credit()
            case DocumentUnloaded(document_id, cached) if document_id in self._documents:
                self._unload_document(*self._documents.pop(document_id), cached=cached)
            case TabClosed(tab) if tab in self._caches_by_tab:
                self._caches_by_tab.pop(tab).evict_all()
            case RpcResponse() as response if response.id in self._pending_requests:
                self._pending_requests.pop(response.id).send_nowait(response)

    def _unload_document(self, tab: int, document: Document, *, cached: bool) -> None:
        if cached:
            self._caches_by_tab.setdefault(tab, BackForwardCache(self._limits)).add_document(document)
        else:
            document.end_sessions()

    async def _run_sync_loop(self) -> None:
        while True:
            await self._sync_requested.wait()
            self._sync_requested = trio.Event()
            if self.keep_alive and self.keep_alive.allows_user_scripts:
                try:
                    await self._sync_scripts()
                    self.sync_error = ""
                except RouteError as error:
                    self.sync_error = str(error)
                self.is_synced = not self._sync_requested.is_set()
                self._on_change()

    async def _sync_scripts(self) -> None:
        """Register the missing scripts and unregister the obsolete ones.

        Scripts are sent one at a time to bound the host's memory. They are registered in large groups,
        because each registration makes the browser reload all of the extension's scripts.
        """
        desired_registrations = build_registrations(
            self._link_registry.host.get_scripts(), self._link_registry.script_builder
        )
        registered_ids = await self.call_extension("list", set[str])
        missing_builders = [
            build for script_id, build in desired_registrations.items() if script_id not in registered_ids
        ]
        for build in missing_builders:
            staged_chars = await self.call_extension("stage", int, script=build())
            if build is missing_builders[-1] or staged_chars >= self._limits.registration_chars:
                # Registrations do not survive a browser restart, and restored tabs load before this runs.
                await self.call_extension("register", inOpenTabs=not registered_ids)
        if obsolete_ids := registered_ids - desired_registrations.keys():
            await self.call_extension("unregister", ids=obsolete_ids)


class _PortTransport:
    def __init__(self, profile: Profile, document_id: int) -> None:
        self._profile = profile
        self._document_id = document_id

    def send_line(self, line: str, *, credit: bool) -> None:
        self._profile.socket.send_nowait(f"{self._document_id} {encode_delivery(line, credit=credit)}")

    async def get_cookies(self, url: str) -> Sequence[Cookie]:
        with suppress(RouteError):
            cookie_list: _CookieList = await self._profile.call_extension(
                "cookies", _CookieList, document=self._document_id, url=url
            )
            return filter_by_same_site(url, cookie_list.cookies, cookie_list.site)
        return ()
